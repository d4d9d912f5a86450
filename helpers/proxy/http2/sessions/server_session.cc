#include "helpers/proxy/http2/sessions/server_session.h"

#include <nghttp2/nghttp2.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace spawnd::proxy {
namespace {

constexpr uint32_t kReplyWindowBytes = 512 << 10;
// For a distant server's download. TCP then holds back what the handler has no room for.
constexpr int32_t kWideWindowBytes = 16 << 20;

Fields FieldsOfRequest(Head head) {
  Fields fields = {{":method", head.method},
                   {":scheme", "https"},
                   {":authority", absl::StrJoin(ValuesOf(head.fields, "Host"), ",")},
                   {":path", head.target}};
  if (TakesTrailers(head)) fields.push_back({"te", "trailers"});
  if (head.length) fields.push_back({"content-length", absl::StrCat(*head.length)});
  RemoveHopByHop(head.fields);
  Remove(head.fields, "Host");
  fields.insert(fields.end(), head.fields.begin(), head.fields.end());
  return fields;
}

}  // namespace

ServerSession::ServerSession(std::shared_ptr<Wire> wire)
    : Session(kClient, kReplyWindowBytes, /*most_streams=*/0), wire_(Attach(std::move(wire))) {}

void ServerSession::Begin() {
  if (nghttp2_session_check_request_allowed(session_) == 0) return End();
  if (wire_->out.bytes.empty()) return;
  if (request_ == nullptr) request_ = Parser::For(Parser::kRequest);
  request_->Take(wire_->out.bytes);
  wire_->wake_handler();
  if (!request_->has_head) return;
  const int32_t id = Submit(0, FieldsOfRequest(request_->head), !request_->done);
  Call& call = calls_[id];
  call.wire = wire_;
  call.drained = request_->done;
  call.parser = std::move(request_);
  widened_ = false;
}

void ServerSession::OnHead(Call& call) {
  Head& head = call.head;
  if (call.too_large) return;
  RemoveHopByHop(head.fields);
  if (head.status < 200) {
    head.length.reset();
    if (++call.interim <= kMostInterim) call.text += Serialize(head);
    head = {};
    return;
  }
  call.has_head = true;
  const Head& request = call.parser->head;
  if (request.method != "HEAD" && head.status != 204 && head.status != 304) {
    // In HTTP/1, only a chunked body has trailers.
    const bool trailed = TakesTrailers(request) || !ValuesOf(head.fields, "Trailer").empty();
    if (call.ended || trailed) head.length.reset();
    if (call.ended) head.length = 0;
    head.chunked = !head.length;
    call.left = head.length.value_or(0);
  }
  call.text += Serialize(head);
}

void ServerSession::Advance(int32_t id, Call& call) {
  // Not for gRPC and its like, whose pings must be read while a stream waits.
  if (call.drained && call.has_head && !call.ended && !TakesTrailers(call.parser->head) &&
      !std::exchange(widened_, true)) {
    nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, id, kWideWindowBytes);
  }
  PassIn(id, call, /*all=*/call.closed);
  try {
    if (!call.closed && !call.reset) PassOut(id, call);
  } catch (const Refusal&) {
    // The handler has cut its request short. It may still want the reply.
    call.reset = true;
  }
}

void ServerSession::Step() {
  try {
    while (!wire_->in.ended) {
      if (calls_.empty()) Begin();
      if (calls_.empty()) return;
      Call& call = calls_.begin()->second;
      Advance(calls_.begin()->first, call);
      if (!call.closed) return;
      wire_->wants_http1 = call.error == NGHTTP2_HTTP_1_1_REQUIRED;
      wire_->malformed = call.error == NGHTTP2_PROTOCOL_ERROR;
      // Only the wire's end tells the handler of a message that was cut short.
      if (!call.ended || !call.drained) return End();
      calls_.clear();
    }
  } catch (const Refusal&) {
    wire_->malformed = true;
    Retire(*wire_);
  }
}

void ServerSession::End() {
  if (wire_->in.ended) return;
  try {
    for (auto& [id, call] : calls_) PassIn(id, call, /*all=*/true);
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch)
    // The handler finds it cut short.
  }
  Retire(*wire_);
}

bool ServerSession::backed_up() const {
  return Session::backed_up() ||
         (!calls_.empty() && calls_.begin()->second.body.size() > kReplyWindowBytes);
}

bool ServerSession::hanging_up() const {
  if (!wire_->out.ended || wire_->out.refused) return false;
  return calls_.empty() || calls_.begin()->second.drained || calls_.begin()->second.reset;
}

void ServerSession::OnHungUp() {
  wire_->out.refused = true;
  wire_->wake_handler();
}

}  // namespace spawnd::proxy
