#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "spawnd/client.h"
#include "spawnd/v1/broker.pb.h"

// Between the library's types and the wire's.
namespace spawnd::client {

// These refuse what gRPC would fail on with no reason.
absl::Status CheckText(absl::string_view what, absl::string_view text);
absl::Status CheckSize(size_t request_bytes);

absl::StatusOr<v1::Command> ToMessage(const Command& command);

absl::StatusOr<v1::SignalRequest> ToMessage(const std::string& spawn_id, int signal,
                                            const SignalOptions& options);

Denied FromMessage(const v1::Denied& denied);
Notice FromMessage(const v1::Notice& notice);
Exit FromMessage(const v1::Exited& exited);

}  // namespace spawnd::client
