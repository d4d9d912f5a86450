#pragma once

#include "helpers/proxy/credentials/secret_request.h"

namespace spawnd::proxy {

// Serves a connection to the proxy's port, to its end. If the client knows no proxy, and had
// `dialled` a host, it is served as after a CONNECT to that.
Task<> ServeClient(ProxyConnection& connection, Services& services,
                   std::optional<Endpoint> dialled);

}  // namespace spawnd::proxy
