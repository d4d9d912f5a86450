// The proxy's two HTTP/2 sessions, and its reading of gRPC's messages. The input is what a peer
// sends after its opening. It is given to each, with a stand-in for the handler of requests.

#include "absl/strings/match.h"
#include "helpers/proxy/http2/sessions/client_session.h"
#include "helpers/proxy/http2/sessions/server_session.h"
#include "helpers/proxy/text/grpc.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

using proxy::Parser;
using proxy::Wire;

constexpr absl::string_view kPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
constexpr absl::string_view kSettings("\0\0\0\4\0\0\0\0\0", 9);

void Settle(proxy::Session& session) {
  do session.Step();
  while (!session.Send().empty());
  session.Step();
}

// Reads what a session has put on a wire. Whatever its peer sent, that is one message, as HTTP/1
// frames it. False if the handler would refuse it.
bool ReadOne(Wire& wire, std::string& input, std::unique_ptr<Parser>& parser, Parser::Kind kind) {
  input += std::exchange(wire.in.bytes, {});
  try {
    for (size_t before = 0; input.size() != before;) {
      if (parser == nullptr || (parser->done && parser->head.status / 100 == 1))
        parser = Parser::For(kind);
      REQUIRE(!parser->done || input.empty());
      before = input.size();
      parser->Take(input);
      if (input.empty()) break;
    }
  } catch (const proxy::Refusal&) {
    return false;
  }
  return true;
}

struct Handler {
  void Serve(Dice& dice) {
    if (wire->closed) return;
    if (!ReadOne(*wire, input, request, Parser::kRequest) || wire->in.ended ||
        dice.Below(16) == 0) {
      wire->in.refused = wire->closed = true;
    } else if (request != nullptr && request->done) {
      for (const proxy::Field& field : request->head.fields)
        REQUIRE(!field.Is("Connection") && !field.Is("Upgrade"));
      wire->out.bytes += "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n";
      wire->out.bytes += "Transfer-Encoding: chunked\r\n\r\n";
      if (request->head.method != "HEAD") wire->out.bytes += "2\r\nhi\r\n0\r\nA: b\r\n\r\n";
      request.reset();
    }
  }

  std::shared_ptr<Wire> wire;
  std::string input;
  std::unique_ptr<Parser> request;
};

void FromClient(absl::string_view bytes, Dice& dice) {
  std::vector<Handler> handlers;
  proxy::ClientSession session([&](const std::shared_ptr<Wire>& wire) {
    if (dice.Below(16) == 0) return false;
    handlers.push_back({wire});
    return true;
  });
  session.Receive(kPreface);
  session.Receive(kSettings);
  for (const std::string& piece : dice.Cut(bytes)) {
    session.Receive(piece);
    Settle(session);
    for (Handler& handler : handlers) handler.Serve(dice);
    Settle(session);
  }
  session.End();
  for (Handler& handler : handlers) {
    REQUIRE(handler.wire->closed || handler.wire->in.ended);
    handler.Serve(dice);
  }
}

void FromServer(absl::string_view bytes, Dice& dice) {
  const auto wire = std::make_shared<Wire>();
  proxy::ServerSession session(wire);
  wire->out.bytes =
      dice.Below(2) == 0
          ? "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
          : "POST / HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nContent-Length: 2\r\n\r\nhi";
  session.Receive(kSettings);
  Settle(session);
  std::string input;
  std::unique_ptr<Parser> reply;
  for (const std::string& piece : dice.Cut(bytes)) {
    session.Receive(piece);
    Settle(session);
    if (!ReadOne(*wire, input, reply, Parser::kReply)) return;
  }
  session.End();
  REQUIRE(wire->in.ended);
  ReadOne(*wire, input, reply, Parser::kReply);
}

void AsGrpcMessages(absl::string_view bytes, Dice& dice) {
  const std::string value = "made-up-value";
  const bool decode = dice.Below(2) == 0;
  proxy::GrpcScrubber filter(proxy::Scrubber(nullptr, {value}), decode ? "gzip" : "");
  const std::vector<std::string> pieces = dice.Cut(bytes);
  std::string passed;
  try {
    for (const std::string& piece : pieces) {
      filter.Feed(piece, &piece == &pieces.back());
      for (std::string next; !(next = filter.Next()).empty();) passed += next;
    }
  } catch (const proxy::Refusal&) {
    REQUIRE(decode);
  }
  REQUIRE(!absl::StrContains(passed, value) && (decode || passed.size() == bytes.size()));
}

void Fuzz(absl::string_view input) {
  Dice dice(input);
  FromClient(input, dice);
  FromServer(input, dice);
  AsGrpcMessages(input, dice);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
