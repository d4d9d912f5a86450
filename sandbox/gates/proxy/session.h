#ifndef SPAWND_SANDBOX_GATES_PROXY_SESSION_H_
#define SPAWND_SANDBOX_GATES_PROXY_SESSION_H_

#include "sandbox/gates/proxy/broker_link.h"
#include "sandbox/gates/proxy/connection.h"
#include "sandbox/gates/proxy/tls.h"

namespace spawnd::proxy {

// Serves a connection to the proxy's port, to its end.
Task<> ServeClient(Connection& connection, BrokerLink& broker, Tls& tls);

}  // namespace spawnd::proxy

#endif  // SPAWND_SANDBOX_GATES_PROXY_SESSION_H_
