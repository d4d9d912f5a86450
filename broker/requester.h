#pragma once

#include <memory>

#include "broker/accept/channels.h"
#include "broker/accept/quotas.h"
#include "broker/secrets/redactor.h"
#include "policy/plan/context.h"

namespace spawnd::broker {

// Who is at the other end of a connection.
struct Peer {
  policy::Caller caller;
  // The secrets of the sandboxes that it is inside. Null if it is in none.
  std::shared_ptr<const Redactor> secrets;
};

// What all of one caller's calls share.
struct Requester : Peer {
  Requester(Peer peer, InFlightFdQuota& unread) : Peer(std::move(peer)), channels(caller, unread) {}

  Channels channels;
  Turnstile launching;
};

}  // namespace spawnd::broker
