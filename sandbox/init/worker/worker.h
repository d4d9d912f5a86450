#pragma once

#include <string>

#include "absl/status/status.h"
#include "sandbox/init/messages/spec.pb.h"
#include "sandbox/init/worker/command.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// Gives up what no worker may have, for this process and all that it starts. With an empty `filter`
// it loads none.
absl::Status Confine(const SandboxSpec& sandbox, const std::string& filter);

// For a confined process that leads a session: waits for a command on `socket`, and runs it.
[[noreturn]] void BecomeWorker(const SandboxSpec& sandbox, UniqueFd socket, WorkerNotes& notes);

// Reports why there will be no worker, and exits.
[[noreturn]] void FailWorker(int socket, const absl::Status& why);

}  // namespace spawnd::sandbox
