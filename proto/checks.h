#pragma once

#include <google/protobuf/message.h>
#include <google/protobuf/unknown_field_set.h>

#include <csignal>
#include <vector>

#include "base/refusal.h"
#include "base/status.h"

// What both the broker and spawnd-rpc ask of a caller's messages.
namespace spawnd {

inline absl::Status CheckSignal(int signal) {
  if (signal >= 1 && signal < NSIG) return absl::OkStatus();
  return Refuse(reason::kInvalidRequest, signal, " is not a signal. Give a number from 1 to ",
                NSIG - 1, ".");
}

// Refuses a field that this broker does not know, at any depth. It could be a restriction.
inline absl::Status CheckKnownFields(const google::protobuf::Message& request) {
  const google::protobuf::Reflection& reflection = *request.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(request); !unknown.empty()) {
    return Refuse(reason::kInvalidRequest, "this broker does not know field ",
                  unknown.field(0).number(), " of ", request.GetTypeName(),
                  ". Leave it out, or upgrade spawnd.");
  }
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(request, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr || field->is_repeated()) continue;
    RETURN_IF_ERROR(CheckKnownFields(reflection.GetMessage(request, field)));
  }
  return absl::OkStatus();
}

}  // namespace spawnd
