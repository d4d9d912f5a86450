#include "helpers/proxy/exchange.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"

namespace spawnd::proxy {
namespace {

// How long a word at the end of a streamed piece waits for what follows it.
constexpr std::chrono::milliseconds kHoldLimit(200);

// Otherwise the server may read that body as a request, and swallow the next request's header.
bool MustHaveReadBody(const Head& request, int status) {
  const bool has_body = request.chunked || request.length.value_or(0) != 0;
  const std::string& method = request.method;
  return !has_body ||
         (status / 100 == 2 && (method == "POST" || method == "PUT" || method == "PATCH"));
}

bool IsEncoded(const Head& head) {
  return absl::c_any_of(ValuesOf(head.fields, "Content-Encoding"), [](const std::string& coding) {
    return !coding.empty() && !absl::EqualsIgnoreCase(coding, "identity");
  });
}

// Passes on each piece as it arrives. `bytes` go first, in one write with any body that is there.
Task<> PassBody(Stream& from, Parser& parser, Stream& to, std::string bytes, bool chunked,
                Scrubber& for_body, Scrubber& for_trailers) {
  while (true) {
    parser.Take(from.input);
    {
      std::string piece = std::exchange(parser.body, {});
      for_body.Scrub(piece, parser.done);
      bytes += chunked ? Chunk(piece) : piece;
    }
    if (parser.done && chunked) {
      RemoveHopByHop(parser.trailers);
      Remove(parser.trailers, "Host");
      for_trailers.Scrub(parser.trailers);
      bytes += LastChunk(parser.trailers);
    }
    co_await to.Write(std::exchange(bytes, {}));
    if (parser.done) co_return;
    const size_t had = from.input.size();
    if (for_body.holding() && !parser.head.length) {
      co_await from.FillWithin(kHoldLimit);
      if (from.input.size() == had && !from.ended()) {
        const std::string word = for_body.Release();
        std::string piece = chunked ? Chunk(word) : word;
        co_await to.Write(std::move(piece));
      }
    }
    if (from.input.size() == had) co_await from.Fill();
    if (from.input.size() > had) continue;
    if (from.failed()) throw std::runtime_error("reset inside a body");
    parser.TakeEnd();
  }
}

}  // namespace

Task<> ReadHead(Stream& stream, Parser& parser) {
  for (parser.Take(stream.input); !parser.has_head; parser.Take(stream.input)) {
    if (stream.ended()) parser.TakeEnd();
    co_await stream.Fill();
  }
}

Task<> Exchange::Upload(const Head& head) {
  Stream& client = connection_.inside;
  Stream& server = connection_.outside;
  Scrubber none;
  std::exception_ptr error;
  try {
    co_await PassBody(client, request_, server, Serialize(head), head.chunked, none, none);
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
  scrubber_.Scrub(head.reason, true);
  scrubber_.Scrub(head.fields);
  if (request_.head.old_version) head.chunked = false;
  return head;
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
  until_close_ = !reply->done && !head.length && !head.chunked;
  // After an early reply, a client may or may not send the rest of its body.
  keep_client_ = asked.keep_alive && !asked.old_version && !until_close_ && request_.done;
  keep_server_ = reply->head.keep_alive && MustHaveReadBody(asked, reply->head.status);
  if (!keep_client_) head.fields.push_back({"Connection", "close"});
  Scrubber none;
  Scrubber& for_body = IsEncoded(reply->head) ? none : scrubber_;
  const bool chunked = head.chunked && !reply->done;
  replying_ = true;
  co_await PassBody(server, *reply, client, Serialize(head), chunked, for_body, scrubber_);
  if (!keep_client_) co_await client.Finish();
}

Task<Exchange::Outcome> Exchange::Run(const Head& head) {
  Stream& client = connection_.inside;
  Stream& server = connection_.outside;
  connection_.delivering = true;
  const Subtask upload(connection_.changed, Upload(head));
  const Subtask download(connection_.changed, Download());
  while (true) {
    if (upload.done && (client.deaf() || (upload.error && !replying_))) break;
    // A server that has replied may still be reading. A dead client's last bytes are still to
    // leave.
    if (download.done && (download.error || !heard_ || server.deaf())) break;
    if (download.done && (upload.done || (uploaded_ && !client.deaf()))) break;
    co_await connection_.changed.Wait();
  }
  const std::exception_ptr error = upload.error && !replying_ ? upload.error : download.error;
  const bool whole = download.done && !download.error;
  co_await connection_.Stop(upload, download);
  if (whole && switched_ && uploaded_) {
    co_await connection_.Tunnel(scrubber_);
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
