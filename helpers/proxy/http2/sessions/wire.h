#pragma once

#include <functional>
#include <string>

namespace spawnd::proxy {

// An HTTP/1 connection in memory, between the handler of requests and an HTTP/2 session. Whoever
// changes it wakes the other.
struct Wire {
  struct Way {
    std::string bytes;
    bool ended = false;    // The writer has finished.
    bool refused = false;  // The reader takes no more.
  };
  static void Nothing() {}

  // As the handler sees them.
  Way in;
  Way out;
  bool closed = false;       // The handler has let go of it.
  bool wants_http1 = false;  // The server will take this request only in HTTP/1.1.
  bool malformed = false;    // The server's stream broke HTTP/2's rules, or a limit.

  std::function<void()> wake_handler = Nothing;
  std::function<void()> wake_session = Nothing;
  // The client has withdrawn its request.
  std::function<void()> cancel = Nothing;
};

}  // namespace spawnd::proxy
