#ifndef SPAWND_SANDBOX_WORKER_H_
#define SPAWND_SANDBOX_WORKER_H_

#include "sandbox/spec.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// The life of the worker-to-be, just forked from init. It tells `init` when it has its session and
// network, confines itself, and waits on `socket` for what to run.
[[noreturn]] void BecomeWorker(const SandboxSpec& sandbox, UniqueFd init, UniqueFd socket);

}  // namespace spawnd::sandbox

#endif  // SPAWND_SANDBOX_WORKER_H_
