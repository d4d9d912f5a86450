#include "helpers/proxy/http2/carrier.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "helpers/proxy/http2/sessions/server_session.h"

namespace spawnd::proxy {
namespace {

// Reading, writing and the wires each have a task, so that none waits for another.
class Carrier {
 public:
  Carrier(Session& session, Stream& socket, Signal& changed)
      : session_(session), socket_(socket), changed_(changed) {}

  Task<> Run() {
    session_.wake = [this] { stirred_.Notify(); };
    const Subtask reading(changed_, Read());
    const Subtask writing(changed_, Write());
    const Subtask stepping(changed_, FollowWires());
    while (!reading.done && !writing.done && !stepping.done) co_await changed_.Wait();
    stopping_ = true;
    socket_.Interrupt(true);
    for (Signal* signal : {&room_, &work_, &stirred_}) signal->Notify();
    while (!reading.done || !writing.done || !stepping.done) co_await changed_.Wait();
    socket_.Interrupt(false);
    session_.wake = Wire::Nothing;
    session_.End();
  }

 private:
  void Step() {
    session_.Step();
    work_.Notify();
    room_.Notify();
  }

  Task<> Read() {
    while (!stopping_) {
      session_.Receive(std::exchange(socket_.input, {}));
      Step();
      if (socket_.ended()) break;
      while (session_.backed_up() && !stopping_) co_await room_.Wait();
      co_await socket_.Fill();
    }
  }

  Task<> Write() {
    for (bool hung_up = false; !stopping_;) {
      std::string bytes = session_.Send();
      // A stream can close with nothing sent, as when its head could not go.
      Step();
      if (bytes.empty()) bytes = session_.Send();
      if (!bytes.empty()) {
        if (!hung_up) co_await socket_.Write(std::move(bytes));
      } else if (session_.over()) {
        break;
      } else if (session_.hanging_up()) {
        co_await socket_.Finish();
        hung_up = true;
        session_.OnHungUp();
      } else {
        co_await work_.Wait();
      }
    }
  }

  Task<> FollowWires() {
    while (!stopping_) {
      Step();
      co_await stirred_.Wait();
    }
  }

  Session& session_;
  Stream& socket_;
  Signal& changed_;
  Signal room_{changed_.executor()};
  Signal work_{changed_.executor()};
  Signal stirred_{changed_.executor()};
  bool stopping_ = false;
};

struct ServerSocket {
  explicit ServerSocket(const Executor& executor) : changed(executor), stream(changed) {}

  Signal changed;
  Stream stream;
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): it keeps the socket while it runs.
Task<> CarryToServer(std::shared_ptr<ServerSocket> socket, std::unique_ptr<Session> session) {
  co_await Carry(*session, socket->stream, socket->changed);
  socket->stream.Close();
}

}  // namespace

Task<> Carry(Session& session, Stream& socket, Signal& changed) {
  Carrier carrier(session, socket, changed);
  co_await carrier.Run();
}

void TranslateToHttp2(Stream& server, const Executor& executor) {
  const auto socket = std::make_shared<ServerSocket>(executor);
  const auto wire = std::make_shared<Wire>();
  socket->stream.TakeOver(server);
  server.Open(wire, std::shared_ptr<Stream>(socket, &socket->stream));
  Start(executor, CarryToServer(socket, std::make_unique<ServerSession>(wire)),
        [](const std::exception_ptr&) {});
}

bool NeedsHttp1(const Head& request) {
  // The first two log a connection in. The last is in a signature over a header that HTTP/2 lacks.
  const auto binds = [](const std::string& credentials) {
    const std::string text = absl::AsciiStrToLower(credentials);
    return text.starts_with("ntlm ") || text.starts_with("negotiate ") ||
           absl::StrContains(text, "transfer-encoding");
  };
  return request.upgrade || absl::c_any_of(ValuesOf(request.fields, "Authorization"), binds);
}

}  // namespace spawnd::proxy
