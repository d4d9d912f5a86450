#pragma once

#include <google/protobuf/util/json_util.h>

#include "absl/status/statusor.h"
#include "client/cli/console.h"

namespace spawnd::cli {

// The standard JSON form of the message, so that the protocol documents the fields.
inline absl::StatusOr<Json> ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  options.preserve_proto_field_names = true;
  std::string text;
  const bool printed = google::protobuf::util::MessageToJsonString(message, &text, options).ok();
  Json json = Json::parse(text, nullptr, false);
  if (!printed || !json.is_object()) return absl::DataLossError("the broker's reply is malformed");
  return json;
}

}  // namespace spawnd::cli
