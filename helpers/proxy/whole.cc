#include "helpers/proxy/whole.h"

#include "absl/strings/str_cat.h"
#include "helpers/proxy/text/decoder.h"

namespace spawnd::proxy {
namespace {

constexpr std::chrono::seconds kReplyPatience(30);

// Adds to the stream's input, or tells `parser` that there is no more.
Task<> Feed(Stream& stream, Parser& parser, Clock::time_point deadline) {
  if (stream.failed() && parser.has_head) throw std::runtime_error("reset inside a body");
  if (stream.ended()) {
    parser.TakeEnd();
  } else if (deadline == Clock::time_point::max()) {
    co_await stream.Fill();
  } else if (Clock::now() < deadline) {
    co_await stream.FillWithin(deadline - Clock::now());
  } else {
    throw Refusal(504, "the server's reply took over 30 s. Try again.");
  }
}

}  // namespace

Task<> ReadHead(Stream& stream, Parser& parser) {
  for (parser.Take(stream.input); !parser.has_head; parser.Take(stream.input))
    co_await Feed(stream, parser, Clock::time_point::max());
}

Task<> ReadBody(Stream& stream, Parser& parser, size_t bytes, Clock::time_point deadline) {
  for (parser.Take(stream.input); !parser.done && parser.body.size() <= bytes;
       parser.Take(stream.input))
    co_await Feed(stream, parser, deadline);
}

Task<> RequestBody::Read(size_t bytes) {
  const bool waits =
      !ValuesOf(request_.head.fields, "Expect").empty() && !request_.head.old_version;
  if (waits && !request_.done && !std::exchange(invited_, true))
    co_await client_.Write("HTTP/1.1 100 Continue\r\n\r\n");
  co_await ReadBody(client_, request_, bytes);
}

Task<> RequestBody::Discard() {
  while (!request_.done) {
    request_.body.clear();
    co_await Read(0);
  }
}

std::string RequestBody::Decoded(size_t limit) const {
  const std::unique_ptr<Decoder> decoder = Decoder::For(sent_.fields, 400);
  if (decoder == nullptr) return request_.body;
  decoder->Feed(request_.body);
  return decoder->Drain(limit);
}

std::string Serialize(WholeReply reply) {
  RemoveHopByHop(reply.head.fields);
  Remove(reply.head.fields, "Content-Encoding");
  reply.head.fields.push_back({"Connection", "close"});
  reply.head.chunked = false;
  reply.head.length = reply.body.size();
  return Serialize(reply.head) + reply.body;
}

Task<WholeReply> FetchWhole(Stream& server, const Head& head, const std::string& body,
                            size_t limit) {
  const Clock::time_point deadline = Clock::now() + kReplyPatience;
  co_await server.Write(Serialize(head) + body);
  std::unique_ptr<Parser> reply;
  while (reply == nullptr || reply->head.status < 200) {
    reply = Parser::For(Parser::kReply);
    for (reply->Take(server.input); !reply->has_head; reply->Take(server.input))
      co_await Feed(server, *reply, deadline);
  }
  co_await ReadBody(server, *reply, limit, deadline);
  WholeReply whole;
  whole.head = reply->head;
  whole.body = std::move(reply->body);
  const std::unique_ptr<Decoder> decoder = Decoder::For(whole.head.fields, 502);
  if (decoder != nullptr) {
    decoder->Feed(whole.body);
    whole.body = decoder->Drain(limit);
  }
  if (!reply->done || whole.body.size() > limit)
    throw Refusal(502, absl::StrCat("the server's reply was withheld: it is over the limit of ",
                                    limit >> 10, " KiB."));
  if (decoder != nullptr) decoder->CheckEnd();
  co_return whole;
}

}  // namespace spawnd::proxy
