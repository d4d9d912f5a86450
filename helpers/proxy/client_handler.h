#pragma once

#include "helpers/proxy/credentials/secret_request.h"

namespace spawnd::proxy {

// Serves a connection to the proxy's port, to its end.
Task<> ServeClient(ProxyConnection& connection, Services& services);

}  // namespace spawnd::proxy
