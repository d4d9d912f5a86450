#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/cli/arguments.h"
#include "spawnd/client.h"

// Reaching the running broker and this user's private ones. With a socket named, only that broker.
namespace spawnd::cli {

// Whether the options or the environment name a socket.
bool NamesOneBroker(const GlobalOptions& options);

// To the private broker that has this control socket.
absl::StatusOr<Client> ConnectToControl(const std::string& path);

// `control` is a private broker's control socket, or "" for the running broker, which comes first.
using AskBroker = absl::FunctionRef<absl::Status(const Client& client, const std::string& control)>;

// One that fails keeps no other from being asked: the last error is returned, and the others are
// printed. It is an error if there is no broker at all.
absl::Status AskEveryBroker(const GlobalOptions& options, AskBroker ask);

// Asks each in turn, until one succeeds. Those that lack the spawn answer UNKNOWN_SPAWN, and those
// that lack a question UNKNOWN_ITEM.
absl::Status AskBrokerOfSpawn(const GlobalOptions& options,
                              absl::FunctionRef<absl::Status(const Client& client)> ask);

}  // namespace spawnd::cli
