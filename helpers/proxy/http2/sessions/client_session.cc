#include "helpers/proxy/http2/sessions/client_session.h"

#include <nghttp2/nghttp2.h>

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "helpers/proxy/text/grpc.h"

namespace spawnd::proxy {
namespace {

constexpr uint32_t kRequestWindowBytes = 128 << 10;

// A wire whose handler has refused the request and gone.
std::shared_ptr<Wire> Refused(const Refusal& refusal) {
  auto wire = std::make_shared<Wire>();
  wire->out.bytes = Serialize(refusal);
  wire->out.ended = wire->in.refused = wire->closed = true;
  return wire;
}

std::unique_ptr<Parser> ParserOfReplyTo(const Head& request) {
  return Parser::For(request.method == "HEAD" ? Parser::kReplyWithNoBody : Parser::kReply);
}

// The handler refuses a request that has two hosts, or any but its tunnel's, or another scheme.
void NameHost(Head& head, const std::string& scheme, const std::string& authority) {
  if (!authority.empty()) {
    std::erase_if(head.fields, [&authority](const Field& field) {
      return field.Is("Host") && absl::EqualsIgnoreCase(field.value, authority);
    });
    head.fields.insert(head.fields.begin(), {"Host", authority});
  }
  if (head.method == "CONNECT") {
    head.target = authority;
  } else if (!absl::EqualsIgnoreCase(scheme, "https")) {
    head.target = absl::StrCat(scheme, "://", authority, head.target);
  }
}

// RFC 9113, 8.2.3.
void JoinCookies(Fields& fields) {
  const std::vector<std::string> cookies = ValuesOf(fields, "Cookie");
  if (cookies.size() < 2) return;
  Remove(fields, "Cookie");
  fields.push_back({"cookie", absl::StrJoin(cookies, "; ")});
}

Fields FieldsOfReply(Head head) {
  RemoveHopByHop(head.fields);
  // gRPC takes all the fields of such a reply for its trailers.
  const bool only_status = !ValuesOf(head.fields, "grpc-status").empty();
  if (head.length && head.status >= 200 && head.status != 204 && !only_status)
    head.fields.push_back({"content-length", absl::StrCat(*head.length)});
  head.fields.insert(head.fields.begin(), {":status", absl::StrCat(head.status)});
  return std::move(head.fields);
}

}  // namespace

ClientSession::ClientSession(std::function<bool(const std::shared_ptr<Wire>&)> serve)
    : Session(kServer, kRequestWindowBytes, kMaxStreams), serve_(std::move(serve)) {}

ClientSession::~ClientSession() {
  for (const std::shared_ptr<Wire>& wire : wires_) wire->wake_session = Wire::Nothing;
}

std::shared_ptr<Wire> ClientSession::FindWire() {
  while (!idle_.empty()) {
    std::shared_ptr<Wire> wire = std::move(idle_.back());
    idle_.pop_back();
    if (!wire->in.refused && !wire->out.ended) return wire;
  }
  std::erase_if(wires_, [](const std::shared_ptr<Wire>& wire) { return wire->closed; });
  if (wires_.size() >= kMaxWires) return nullptr;
  std::shared_ptr<Wire> wire = Attach(std::make_shared<Wire>());
  if (serve_(wire)) return wires_.emplace_back(std::move(wire));
  return Refused(Refusal(503,
                         "the sandbox's proxy has no room for another connection, which each "
                         "HTTP/2 stream counts as. Close some."));
}

void ClientSession::Begin(Call& call) {
  Head& head = call.head;
  const bool expects_body = head.method == "POST" || head.method == "PUT" || head.method == "PATCH";
  const bool empty = call.body.empty() && call.trailers.empty();
  // Some clients end a GET in a frame of its own, and it must not seem to have a body.
  if (!head.length && empty && !call.ended && (head.method == "GET" || head.method == "HEAD"))
    return;
  call.wire = call.too_large ? Refused(Refusal(431,
                                               "the proxy cannot read this request: its header is "
                                               "over 64 KiB."))
                             : FindWire();
  if (call.wire == nullptr) return;
  call.parser = ParserOfReplyTo(head);
  if (call.too_large) return;
  if (!head.length && empty && call.ended && expects_body) head.length = 0;
  head.chunked = !head.length && !(empty && call.ended);
  call.left = head.length.value_or(0);
  NameHost(head, call.scheme, call.authority);
  JoinCookies(head.fields);
  call.text = Serialize(head);
}

void ClientSession::ReadReplyHead(int32_t id, Call& call) {
  Wire& wire = *call.wire;
  while (!call.submitted && !wire.out.bytes.empty()) {
    call.parser->Take(wire.out.bytes);
    wire.wake_handler();
    if (!call.parser->has_head) break;
    const Head& reply = call.parser->head;
    if (reply.status < 200) {
      if (++call.interim <= kMostInterim) SubmitInterim(id, FieldsOfReply(reply));
      call.parser = ParserOfReplyTo(call.head);
      continue;
    }
    call.submitted = true;
    if (const std::optional<Head> status = AsGrpcStatus(call.head, reply)) {
      call.parser->done = true;
      wire.out.bytes.clear();
      Submit(id, FieldsOfReply(*status), /*with_body=*/false);
    } else {
      Submit(id, FieldsOfReply(reply), !call.parser->done);
    }
  }
  if (!call.submitted && (wire.out.ended || wire.in.refused)) throw Refusal(502, "no reply came.");
}

void ClientSession::Release(Call& call) {
  std::shared_ptr<Wire> wire = std::move(call.wire);
  if (call.parser->head.keep_alive && wire->out.bytes.empty()) {
    idle_.push_back(std::move(wire));
  } else {
    Retire(*wire);
  }
}

void ClientSession::Advance(int32_t id, Call& call) {
  if (call.has_head && call.parser == nullptr) Begin(call);
  if (call.wire == nullptr) return;
  PassIn(id, call, /*all=*/call.closed);
  ReadReplyHead(id, call);
  if (call.submitted) PassOut(id, call);
  if (!call.submitted || !call.parser->done) return;
  // While its reply waits for a window, it must still count as a connection.
  if (nghttp2_session_get_stream_local_close(session_, id) == 0) return;
  if (call.passed) return Release(call);
  // The client has its whole reply, and nobody will read the rest of its request.
  if (call.wire->in.refused && !call.closed) {
    call.reset = true;
    nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
  }
}

void ClientSession::Step() {
  for (auto next = calls_.begin(); next != calls_.end();) {
    const int32_t id = next->first;
    Call& call = next->second;
    const bool withdrawn = call.closed && !(call.ended && call.submitted && call.parser->done);
    try {
      if (!call.reset && !withdrawn) Advance(id, call);
    } catch (const Refusal&) {
      call.reset = true;
      nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id, NGHTTP2_INTERNAL_ERROR);
    }
    if (call.wire != nullptr && (call.reset || call.closed)) {
      const std::shared_ptr<Wire> wire = std::move(call.wire);
      Retire(*wire);
      wire->cancel();
    }
    next = call.closed ? calls_.erase(next) : std::next(next);
  }
}

void ClientSession::End() {
  // As in HTTP/1, a request that was sent whole is still delivered.
  for (auto& [id, call] : calls_) {
    try {
      if (call.wire != nullptr) PassIn(id, call, /*all=*/true);
    } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch)
      // Its handler finds it cut short.
    }
  }
  for (const std::shared_ptr<Wire>& wire : wires_) Retire(*wire);
}

}  // namespace spawnd::proxy
