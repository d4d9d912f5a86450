#pragma once

#include "helpers/proxy/connection.h"
#include "helpers/proxy/text/message.h"
#include "helpers/proxy/text/placeholders.h"

namespace spawnd::proxy {

// Reads until `parser` has a head, or throws a Refusal.
Task<> ReadHead(Stream& stream, Parser& parser);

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
  Exchange(ProxyConnection& connection, Parser& request, const Hidden& hidden, bool to_upstream)
      : connection_(connection), request_(request), scrubber_(hidden), to_upstream_(to_upstream) {}

  // Sends `head` in place of the request's own. After a 101 it is a tunnel to its end. Throws a
  // Refusal only while the client can still be given one.
  Task<Outcome> Run(const Head& head);

  // If set, it is given the reply's status first, and says whether to drop the reply.
  std::function<Task<bool>(int status)> again;

 private:
  Task<> Upload(const Head& head);
  Task<> Download();
  Head HeadForClient(const Head& reply);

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
