#pragma once

#include "helpers/proxy/broker_link.h"
#include "helpers/proxy/connection.h"
#include "helpers/proxy/tls.h"

namespace spawnd::proxy {

// Serves a connection to the proxy's port, to its end.
Task<> ServeClient(ProxyConnection& connection, BrokerLink& broker, Tls& tls);

}  // namespace spawnd::proxy
