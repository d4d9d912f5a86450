#pragma once

#include <string>

#include "helpers/proxy/connection.h"
#include "helpers/proxy/text/message.h"

// Messages that the proxy reads before it passes any of them on. Each function may throw a Refusal.
namespace spawnd::proxy {

// Reads until `parser` has a head.
Task<> ReadHead(Stream& stream, Parser& parser);

// Reads until `parser` has over `bytes` of its body, or all of it.
Task<> ReadBody(Stream& stream, Parser& parser, size_t bytes,
                Clock::time_point deadline = Clock::time_point::max());

// The part of a request's body that has been read. An Exchange sends it first.
class RequestBody {
 public:
  // `sent` is the head that the server will read it by.
  RequestBody(Stream& client, Parser& request, const Head& sent)
      : client_(client), request_(request), sent_(sent) {}

  // As ReadBody().
  Task<> Read(size_t bytes);
  // Reads the rest, and keeps none of it.
  Task<> Discard();

  bool done() const { return request_.done; }
  std::string& bytes() { return request_.body; }
  // Those without their Content-Encoding. More than `limit` of them come as a few more than that.
  std::string Decoded(size_t limit) const;
  // Whether the client waited for a "100 Continue", and has had it.
  bool invited() const { return invited_; }
  Parser& parser() { return request_; }

 private:
  Stream& client_;
  Parser& request_;
  const Head& sent_;
  bool invited_ = false;
};

struct WholeReply {
  Head head;
  std::string body;  // Decoded.
};

// It ends its connection.
std::string Serialize(WholeReply reply);

// Sends a request, and waits up to 30 s for its reply, of up to `limit` bytes.
Task<WholeReply> FetchWhole(Stream& server, const Head& head, const std::string& body,
                            size_t limit);

}  // namespace spawnd::proxy
