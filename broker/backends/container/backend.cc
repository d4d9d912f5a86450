#include "broker/backends/backend.h"

namespace spawnd::broker {

// No plan has this backend.
std::unique_ptr<Backend> MakeContainerBackend(const policy::BrokerFacts&) { return nullptr; }

}  // namespace spawnd::broker
