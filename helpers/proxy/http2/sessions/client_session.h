#pragma once

#include <vector>

#include "helpers/proxy/http2/sessions/session.h"

namespace spawnd::proxy {

// A worker's HTTP/2 connection. Each stream has a wire to itself, which a later stream may reuse.
class ClientSession final : public Session {
 public:
  static constexpr uint32_t kMaxStreams = 100;
  // Beside those of open streams, the wires whose handlers have yet to finish. Past this, a stream
  // waits, so resetting streams starts no more work than leaving them open twice over.
  static constexpr size_t kMaxWires = 2 * kMaxStreams;

  // `serve` starts a handler on a wire, or returns false if there is no room for one.
  explicit ClientSession(std::function<bool(const std::shared_ptr<Wire>&)> serve);
  ~ClientSession() override;

  void Step() override;
  void End() override;

 private:
  void OnHead(Call& call) override { call.has_head = true; }
  void Advance(int32_t id, Call& call);
  void Begin(Call& call);
  std::shared_ptr<Wire> FindWire();
  void ReadReplyHead(int32_t id, Call& call);
  void Release(Call& call);

  const std::function<bool(const std::shared_ptr<Wire>&)> serve_;
  std::vector<std::shared_ptr<Wire>> wires_;
  std::vector<std::shared_ptr<Wire>> idle_;
};

}  // namespace spawnd::proxy
