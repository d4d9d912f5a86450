#pragma once

#include "helpers/proxy/connection.h"
#include "helpers/proxy/http2/sessions/session.h"

// HTTP/2 sessions on their sockets.
namespace spawnd::proxy {

// Runs `session` until it or `socket` ends. `changed` is the socket's, and has no other waiter.
Task<> Carry(Session& session, Stream& socket, Signal& changed);

// `server` has agreed on HTTP/2. From now on it is a wire, which reads and writes as HTTP/1.
void TranslateToHttp2(Stream& server, const Executor& executor);

// Whether a request would lose its meaning in HTTP/2.
bool NeedsHttp1(const Head& request);

}  // namespace spawnd::proxy
