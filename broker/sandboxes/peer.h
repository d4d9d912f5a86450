#pragma once

#include <memory>

#include "broker/secrets/redactor.h"
#include "policy/plan/context.h"

namespace spawnd::broker {

class ManagedSandbox;

// Who is at the other end of a connection.
struct Peer {
  policy::Caller caller;
  // The secrets of the sandboxes that it is inside. Null if it is in none.
  std::shared_ptr<const Redactor> secrets;
  // The one that it runs in, which outlives its calls, or null.
  const ManagedSandbox* sandbox = nullptr;
  // It came through a private broker's control socket, which starts no spawn.
  bool control_only = false;
};

}  // namespace spawnd::broker
