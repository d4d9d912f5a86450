#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <functional>

#include "broker/rpc_call.h"

namespace spawnd::broker {

// Answers gRPC's health and reflection calls, and refuses unknown methods, on `queue`'s thread.
// gRPC's own servers for these would each add threads to every caller's server.
void ServeStandardCalls(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue,
                        Counter& alive, Counter& loose, const std::function<bool()>& healthy);

}  // namespace spawnd::broker
