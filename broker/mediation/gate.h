#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/time/clock.h"
#include "audit/writer/audit_log.h"
#include "audit/writer/spawn_record.h"
#include "base/ipc/process.h"
#include "broker/mediation/gate_policy.h"
#include "broker/secrets/redactor.h"
#include "spawnd/unique_fd.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

using audit::AuditLog;
using audit::SpawnRecord;

// Starts one of spawnd's confined programs, with `fds` as its descriptors from 3 up.
using StartHelper =
    std::function<absl::StatusOr<Process>(const std::string& name, std::vector<int> fds)>;

class Approvals;

// What the gates of all sandboxes share.
struct GateSetup {
  const policy::BrokerConfig& config;
  AuditLog& audit;
  Approvals& approvals;
  StartHelper start_helper;
  std::function<std::shared_ptr<const PolicyTerm>()> current_term;
  // Refuses, as WORKSPACE_SHARED, credentials that may not come into the plan's projects. Otherwise
  // they count as in use there while the result lasts.
  std::function<absl::StatusOr<std::shared_ptr<const void>>(const policy::Policy&,
                                                            policy::SpawnPlan)>
      admit;
};

// What a sandbox's gates go by. It changes only between their calls.
struct GateContext {
  const GateSetup& setup;
  // The id and plan of the sandbox's latest command.
  SpawnRecord record;
  // That plan until the policy changes, and then what PlanGates() makes of it.
  std::shared_ptr<const policy::SpawnPlan> rules;
  std::shared_ptr<const GatePolicy> version;
  std::shared_ptr<const policy::ProtectedPaths> protected_paths;
  // Knows the secrets of all its commands, which may turn up in what a worker says.
  std::shared_ptr<Redactor> secrets;
  // Tells the callers and the audit log.
  std::function<void(const v1::Denied&, const AuditLog::Details&)> deny;
  // Tells only the callers.
  std::function<void(const v1::SpawnEvent&)> tell;
  // No worker should be there to ask for anything.
  bool vacant = false;
  std::shared_ptr<const void> admission;  // Of the credentials that it has gained at a reload.
};

// The broker's side of one of the ways out of a sandbox. Only Drain() may block.
class Gate {
 public:
  virtual ~Gate() = default;

  // What to wait for. Work() gets the same, with `revents` filled in.
  virtual std::vector<pollfd> Wanted() const = 0;
  // When Work() is due even if all of those stay quiet, by MonotonicNow().
  virtual absl::Time deadline() const { return absl::InfiniteFuture(); }
  virtual void Work(std::span<const pollfd> fds) = 0;

  // The context's rules may have changed. It keeps `term` until nothing goes by the old ones.
  virtual void Follow(const std::shared_ptr<const PolicyTerm>& /*term*/) {}

  // The workers have ended. Collects the refusals of their last requests, and stops.
  virtual void Drain() = 0;
};

// After a failure such as a lack of descriptors the listener stays readable, so this pauses, or its
// caller would spin.
inline UniqueFd AcceptOrPause(int listener, int flags) {
  UniqueFd accepted(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | flags));
  if (!accepted.valid() && errno != EAGAIN && errno != ECONNABORTED)
    absl::SleepFor(absl::Milliseconds(50));
  return accepted;
}

}  // namespace spawnd::broker
