#include "helpers/proxy/exchange.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "helpers/proxy/text/grpc.h"

namespace spawnd::proxy {
namespace {

// How long a word at the end of a streamed piece waits for what follows it.
constexpr std::chrono::milliseconds kHoldLimit(200);
constexpr size_t kWriteBytes = 64 << 10;
// So much of a compressed reply is searched before the proxy chooses whether to pass it on as it
// is.
constexpr size_t kFirstLookBytes = 256 << 10;

// Otherwise the server may read that body as a request, and swallow the next request's header.
bool MustHaveReadBody(const Head& request, int status) {
  const std::string& method = request.method;
  return !HasBody(request) ||
         (status / 100 == 2 && (method == "POST" || method == "PUT" || method == "PATCH"));
}

// Passes on each piece as it arrives. `bytes` go first, in one write with any body that is there.
// With no `for_trailers`, those are dropped.
Task<> PassBody(Stream& from, Parser& parser, Stream& to, std::string bytes, bool chunked,
                Filter& filter, Scrubber* for_trailers) {
  for (bool paused = false;;) {
    parser.Take(from.input);
    paused ? filter.Release() : filter.Feed(std::exchange(parser.body, {}), parser.done);
    for (std::string piece; !(piece = filter.Next()).empty();) {
      if (bytes.size() >= kWriteBytes) {
        co_await to.Write(std::exchange(bytes, {}));
        // A small body can decode to a very large one, and the other connections need their turns.
        if (to.deaf()) throw std::runtime_error("nobody is reading");
        co_await to.Writable();
      }
      bytes += chunked ? Chunk(piece) : piece;
    }
    if (parser.done && chunked) {
      if (for_trailers == nullptr) parser.trailers.clear();
      RemoveHopByHop(parser.trailers);
      Remove(parser.trailers, "Host");
      if (for_trailers != nullptr) for_trailers->Scrub(parser.trailers);
      bytes += LastChunk(parser.trailers);
    }
    co_await to.Write(std::exchange(bytes, {}));
    if (parser.done) co_return;
    const size_t had = from.input.size();
    const bool may_pause = filter.holding() && !parser.head.length;
    if (may_pause) {
      co_await from.FillWithin(kHoldLimit);
    } else {
      co_await from.Fill();
    }
    paused = from.input.size() == had && !from.ended();
    if (from.input.size() > had || paused) continue;
    if (from.failed()) throw std::runtime_error("reset inside a body");
    parser.TakeEnd();
  }
}

}  // namespace

Task<> Exchange::Upload(const Head& head) {
  Stream& client = connection_.inside;
  Stream& server = connection_.outside;
  Scrubber none;
  Head sent = head;
  if (distrust_body && HasBody(head)) sent.fields.push_back({"Connection", "close"});
  std::exception_ptr error;
  try {
    co_await PassBody(client, request_, server, Serialize(sent), head.chunked, *upload,
                      drop_trailers ? nullptr : &none);
    uploaded_ = true;
    connection_.changed.Notify();
  } catch (...) {
    error = std::current_exception();
  }
  // The server learns that the client has gone, however long its reply is in coming.
  if (uploaded_ && client.input.empty()) co_await client.Fill();
  if (error || (client.ended() && client.input.empty())) co_await server.Finish();
  if (error) std::rethrow_exception(error);
}

Head Exchange::HeadForClient(const Head& reply) {
  Head head = reply;
  RemoveHopByHop(head.fields);
  if (switched_) {
    head.fields.push_back({"Connection", "Upgrade"});
    for (std::string& protocol : ValuesOf(reply.fields, "Upgrade")) {
      head.fields.push_back({"Upgrade", std::move(protocol)});
    }
  }
  if (drop_cookies) Remove(head.fields, "Set-Cookie");
  scrubber_.Scrub(head.reason, true);
  scrubber_.Scrub(head.fields);
  if (request_.head.old_version) head.chunked = false;
  return head;
}

// It changes `head` if the client is to get the body decoded.
Task<std::unique_ptr<Filter>> Exchange::FilterFor(Parser& reply, Head& head) {
  const auto decoder = [&reply] { return Decoder::For(reply.head.fields, 502); };
  if (!decode || reply.done || decoder() == nullptr) {
    if (reply.done || scrubber_.idle() || !IsGrpc(reply.head))
      co_return std::make_unique<BodyScrubber>(scrubber_, nullptr);
    std::string coding;
    if (decode) coding = absl::StrJoin(ValuesOf(reply.head.fields, "grpc-encoding"), ",");
    if (!coding.empty()) {
      head.length.reset();
      head.chunked = !request_.head.old_version;
    }
    co_return std::make_unique<GrpcScrubber>(scrubber_, std::move(coding));
  }
  if (reply.head.length) {
    co_await ReadBody(connection_.outside, reply, kFirstLookBytes);
    try {
      BodyChecker(scrubber_, decoder()).Feed(reply.body, reply.done);
      co_return std::make_unique<BodyChecker>(scrubber_, decoder());
    } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch)
      // What is decoded can be overwritten.
    }
  }
  for (const char* name :
       {"Content-Encoding", "Content-MD5", "Content-Digest", "Digest", "Accept-Ranges"})
    Remove(head.fields, name);
  head.length.reset();
  head.chunked = !request_.head.old_version;
  // So that a body which is not what it says gets a 502.
  BodyScrubber trial(scrubber_, decoder());
  trial.Feed(reply.body, reply.done);
  trial.Next();
  co_return std::make_unique<BodyScrubber>(scrubber_, decoder());
}

Task<> Exchange::Download() {
  Stream& client = connection_.inside;
  Stream& server = connection_.outside;
  const Head& asked = request_.head;
  co_await server.Fill();
  heard_ = !server.input.empty();
  if (!heard_) co_return;
  std::unique_ptr<Parser> reply;
  while (true) {
    reply = Parser::For(asked.method == "HEAD" ? Parser::kReplyWithNoBody : Parser::kReply);
    co_await ReadHead(server, *reply);
    if (reply->head.status >= 200) break;
    switched_ = reply->head.status == 101;
    if (switched_ && (!asked.upgrade || to_upstream_)) {
      throw Refusal(502, "the server switched protocols without being asked to.");
    }
    if (switched_ && again) co_await again(101);
    replying_ = switched_;
    if (!asked.old_version) co_await client.Write(Serialize(HeadForClient(reply->head)));
    if (switched_) co_return;
  }
  if (to_upstream_ && reply->head.status == 407) {
    throw Refusal(502,
                  "the upstream proxy answered 407. Check the credentials in network.upstream.");
  }
  if (again) dropped_ = co_await again(reply->head.status);
  if (dropped_) co_return;
  Head head = HeadForClient(reply->head);
  const bool has_body = !reply->done;
  const std::unique_ptr<Filter> filter = co_await FilterFor(*reply, head);
  until_close_ = has_body && !head.length && !head.chunked;
  // After an early reply, a client may or may not send the rest of its body.
  keep_client_ = asked.keep_alive && !asked.old_version && !until_close_ && request_.done;
  const bool in_step =
      MustHaveReadBody(asked, reply->head.status) && !(distrust_body && HasBody(asked));
  // In HTTP/2, no body can be taken for a request.
  keep_server_ = reply->head.keep_alive && (in_step || server.wire() != nullptr);
  if (!keep_client_) head.fields.push_back({"Connection", "close"});
  const bool chunked = head.chunked && has_body;
  replying_ = true;
  co_await PassBody(server, *reply, client, Serialize(head), chunked, *filter, &scrubber_);
  if (!keep_client_) co_await client.Finish();
}

Task<Exchange::Outcome> Exchange::Run(const Head& head) {
  Stream& client = connection_.inside;
  Stream& server = connection_.outside;
  connection_.delivering = true;
  const Subtask sending(connection_.changed, Upload(head));
  const Subtask download(connection_.changed, Download());
  while (true) {
    if (sending.done && (client.deaf() || (sending.error && !replying_))) break;
    // A server that has replied may still be reading. A dead client's last bytes are still to
    // leave.
    if (download.done && (download.error || !heard_ || server.deaf())) break;
    if (download.done && (sending.done || (uploaded_ && !client.deaf()))) break;
    co_await connection_.changed.Wait();
  }
  const std::exception_ptr error = sending.error && !replying_ ? sending.error : download.error;
  const bool whole = download.done && !download.error;
  co_await connection_.Stop(sending, download);
  if (whole && switched_ && uploaded_) {
    const auto is_web_socket = [](const std::string& protocol) {
      return absl::EqualsIgnoreCase(protocol, "websocket");
    };
    StreamScrubber filter(scrubber_,
                          absl::c_any_of(ValuesOf(head.fields, "Upgrade"), is_web_socket));
    co_await connection_.Tunnel(scrubber_.idle() ? nullptr : &filter);
    co_return kClientSpent;
  }
  connection_.delivering = false;
  if (client.deaf()) co_return kClientSpent;
  if (error && !replying_) std::rethrow_exception(error);
  if (!heard_) co_return kUnanswered;
  if (dropped_) co_return kAgain;
  if (!whole && until_close_) {
    // Nothing else would show that the body was cut short.
    co_await client.Flush();
    client.Reset();
  }
  if (!whole || !keep_client_) co_return kClientSpent;
  co_return keep_server_&& uploaded_ ? kReusable : kServerSpent;
}

}  // namespace spawnd::proxy
