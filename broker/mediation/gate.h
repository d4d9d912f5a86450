#pragma once

#include <poll.h>

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "audit/writer/audit_log.h"
#include "audit/writer/spawn_record.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

struct Broker;

// What a sandbox's gates go by. It changes only between their calls.
struct GateContext {
  Broker& broker;
  // The id and plan of the sandbox's latest command.
  SpawnRecord record;
  std::shared_ptr<const policy::ProtectedPaths> protected_paths;
  // Knows the secrets of all its commands, which may turn up in what a worker says.
  std::shared_ptr<const Redactor> secrets;
  // Tells the callers and the audit log.
  std::function<void(const v1::Denied&, const AuditLog::Details&)> deny;
  // No worker should be there to ask for anything.
  bool vacant = false;
};

// The broker's side of one of the ways out of a sandbox. Only Drain() may block.
class Gate {
 public:
  virtual ~Gate() = default;

  // What to wait for. Work() gets the same, with `revents` filled in.
  virtual std::vector<pollfd> Wanted() const = 0;
  virtual void Work(std::span<const pollfd> fds) = 0;

  // The workers have ended. Collects the refusals of their last requests, and stops.
  virtual void Drain() = 0;
};

}  // namespace spawnd::broker
