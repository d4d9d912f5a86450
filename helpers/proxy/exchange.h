#pragma once

#include "helpers/proxy/connection.h"
#include "helpers/proxy/text/message.h"
#include "helpers/proxy/whole.h"

namespace spawnd::proxy {

// One request and its reply, streamed both ways at once.
class Exchange {
 public:
  enum Outcome {
    kReusable,
    kServerSpent,
    kClientSpent,
    // The server closed without a word, and the client has been told nothing.
    kUnanswered,
    // `again` said so, and the client has been told nothing.
    kAgain,
  };

  // `request` has read its head. `to_upstream`: it goes to the upstream proxy, not through it.
  Exchange(ProxyConnection& connection, Parser& request, Scrubber scrubber, bool to_upstream)
      : connection_(connection),
        request_(request),
        scrubber_(std::move(scrubber)),
        to_upstream_(to_upstream) {}

  // Sends `head` in place of the request's own. After a 101 it is a tunnel to its end. Throws a
  // Refusal only while the client can still be given one.
  Task<Outcome> Run(const Head& head);

  // If set, it is given the reply's status first, and says whether to drop the reply.
  std::function<Task<bool>(int status)> again;
  std::unique_ptr<Filter> upload = std::make_unique<Filter>();
  bool decode = false;  // A compressed reply is searched too.
  bool drop_cookies = false;
  bool drop_trailers = false;  // The request's.
  // A server that left the body unread would take it for a request of its own, or for the start of
  // the next. With this, a request that has a body is the last on the server's connection.
  bool distrust_body = false;

 private:
  Task<> Upload(const Head& head);
  Task<> Download();
  Head HeadForClient(const Head& reply);
  Task<std::unique_ptr<Filter>> FilterFor(Parser& reply, Head& head);

  ProxyConnection& connection_;
  Parser& request_;
  Scrubber scrubber_;
  const bool to_upstream_;
  bool uploaded_ = false;
  bool heard_ = false;
  bool dropped_ = false;
  bool replying_ = false;
  bool until_close_ = false;
  bool switched_ = false;
  bool keep_client_ = false;
  bool keep_server_ = false;
};

}  // namespace spawnd::proxy
