#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "base/daemon/wait.h"
#include "policy/plan/plan.h"
#include "sandbox/host/job.h"

// What the broker asks of every backend. A backend decides nothing, and keeps nothing between
// runtimes: the plan says what to run, and broker/sandboxes/sandboxes.h says what is reused.
namespace spawnd::broker {

// Where commands run: a sandbox, a container, or the connections to another machine. It outlives
// its jobs. Destroying it ends everything in it, and waits for that.
class Runtime {
 public:
  virtual ~Runtime() = default;

  // The non-blocking listener behind a socket that the plan gives workers, such as
  // kAgentSocket. Once for each.
  virtual UniqueFd TakeListener(const std::string& path) = 0;

  // Makes ready for one command of `plan`, for which WhyNotReusable() has found nothing. Threads
  // may call this at once.
  virtual absl::StatusOr<std::unique_ptr<sandbox::Job>> NewJob(const policy::SpawnPlan& plan,
                                                               const WaitContext& wait) = 0;

  // A command has ended and nobody is waiting: the time to get ready for the next.
  virtual void Prepare() {}

  // Whether earlier commands have left a process that still runs, or that cannot be ruled out. It
  // asks the sandbox, so it can take seconds.
  virtual bool HasProcesses() { return true; }

  // Mounts `covers` in order, from any thread, and returns when they are in place or the sandbox
  // has ended. Unimplemented if it cannot be joined. They may not reach a namespace that a worker
  // has made, and do not reach a process that was inside a directory when that was covered.
  virtual absl::Status Cover(const std::vector<policy::Mount>& covers) = 0;

  // Readable once it can run no more jobs.
  virtual int ended_fd() const = 0;

  // Sends SIGTERM and SIGCONT to everything in it. It never blocks.
  virtual void Terminate() {}

  // Kills everything in it, so that each job's Wait() returns. It never blocks, and may be called
  // from any thread.
  virtual void Stop() = 0;
};

class LocalBackend;

class Backend {
 public:
  virtual ~Backend() = default;

  // If the plan names a sandbox, the runtime runs any number of jobs, and what they start lives on.
  // Otherwise what a job starts ends with it. `id` is unique, and hexadecimal. Thread-safe.
  virtual absl::StatusOr<std::unique_ptr<Runtime>> Open(const std::string& id,
                                                        const policy::SpawnPlan& plan,
                                                        const WaitContext& wait) = 0;

  // Whether a runtime with no name, too, may run more than one job.
  virtual bool reuses_runtimes() const { return false; }
};

// Neither does any work until it is needed, except to remove what a killed broker left. `config`
// outlives the result.
std::unique_ptr<Backend> MakeSshBackend(const policy::BrokerConfig& config);
std::unique_ptr<Backend> MakeContainerBackend(const policy::BrokerConfig& config,
                                              std::shared_ptr<LocalBackend> local);

}  // namespace spawnd::broker
