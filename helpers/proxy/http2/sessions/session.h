#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/strings/string_view.h"
#include "helpers/proxy/http2/sessions/wire.h"
#include "helpers/proxy/text/message.h"

struct nghttp2_session;

namespace spawnd::proxy {

// One HTTP/2 connection. What the peer sends goes onto a wire as HTTP/1, and what the handler
// writes there goes to the peer. So a request is judged by the same code, whatever either side
// speaks.
class Session {
 public:
  Session(const Session&) = delete;
  virtual ~Session();

  void Receive(absl::string_view bytes);
  // Moves what it can between the streams and their wires. Call it after Receive(), Send() and
  // `wake`.
  virtual void Step() = 0;
  // The next bytes for the peer, or "".
  std::string Send();
  // The connection has gone.
  virtual void End() = 0;

  // The peer should not be read for now.
  virtual bool backed_up() const;
  // Once Send() has no more, the connection is to be closed.
  virtual bool over() const;
  // The same, but only its direction towards the peer. OnHungUp() says that this has been done.
  virtual bool hanging_up() const { return false; }
  virtual void OnHungUp() {}

  // A handler has changed a wire.
  std::function<void()> wake = Wire::Nothing;

 protected:
  // Further 1xx replies are dropped, since no window holds them back.
  static constexpr int kMostInterim = 16;

  // One stream.
  struct Call {
    std::shared_ptr<Wire> wire;
    int interim = 0;
    bool reset = false;
    bool closed = false;
    uint32_t error = 0;  // With which it was closed.

    // The peer's message.
    Head head;
    std::string scheme;
    std::string authority;
    Fields trailers;
    size_t field_bytes = 0;  // Of the header or trailer that is arriving.
    size_t all_field_bytes = 0;
    bool too_large = false;
    bool has_head = false;
    bool ended = false;
    // What is yet to go onto the wire: heads in HTTP/1, and then body.
    std::string text;
    std::string body;
    uint64_t left = 0;  // Of a body that is not chunked.
    bool passed = false;

    // The handler's message.
    std::unique_ptr<Parser> parser;
    bool submitted = false;
    size_t sent = 0;  // Of the parser's body.
    bool drained = false;
  };

  enum Role { kServer, kClient };
  // `window` is how much of one stream's body may wait for the handler.
  Session(Role role, uint32_t window, uint32_t most_streams);

  // A head has arrived. It sets `has_head`, unless another is to follow.
  virtual void OnHead(Call& call) = 0;

  std::shared_ptr<Wire> Attach(std::shared_ptr<Wire> wire);
  // The handler will read no more than is there, and what it writes is discarded.
  static void Retire(Wire& wire);

  // From the peer to the wire, once the handler has read what is there, or with `all` at once.
  // Like PassOut(), it throws a Refusal if the message cannot be completed.
  void PassIn(int32_t id, Call& call, bool all = false);
  // The body, from the wire to the peer.
  void PassOut(int32_t id, Call& call);
  // Sends a head, and `with_body` what PassOut() reads. `id` is 0 for a request. Returns the id.
  int32_t Submit(int32_t id, const Fields& fields, bool with_body);
  void SubmitInterim(int32_t id, const Fields& fields);

  nghttp2_session* session_ = nullptr;
  std::map<int32_t, Call> calls_;

 private:
  struct Callbacks;

  bool deaf_ = false;
  bool broken_ = false;
};

}  // namespace spawnd::proxy
