#pragma once

#include <memory>

#include "broker/spawn/spawn_call.h"
#include "helpers/rpc/messages/link.pb.h"

namespace spawnd::broker {

class RpcLink;
struct Queries;
struct Requester;

// Takes the `spawn` or `exec` out of `frame`. The link keeps the call's number until this is gone.
std::shared_ptr<SpawnCall> MakeSpawnCall(RpcLink& link, Requester& requester, const Peer& peer,
                                         const Queries& queries, rpc::ToBroker& frame);

}  // namespace spawnd::broker
