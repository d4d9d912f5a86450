#pragma once

#include "helpers/proxy/http2/sessions/session.h"

namespace spawnd::proxy {

// An HTTP/2 connection to a server, for the requests of one wire. They go one at a time, so the
// connection has one handler, one set of permits and one list of values to hide, as in HTTP/1.
class ServerSession final : public Session {
 public:
  explicit ServerSession(std::shared_ptr<Wire> wire);
  ~ServerSession() override { wire_->wake_session = Wire::Nothing; }

  void Step() override;
  void End() override;
  bool backed_up() const override;
  bool over() const override { return wire_->in.ended || wire_->closed || Session::over(); }
  bool hanging_up() const override;
  void OnHungUp() override;

 private:
  void OnHead(Call& call) override;
  void Begin();
  void Advance(int32_t id, Call& call);

  const std::shared_ptr<Wire> wire_;
  std::unique_ptr<Parser> request_;  // The next.
  bool widened_ = false;             // The window of the present stream.
};

}  // namespace spawnd::proxy
