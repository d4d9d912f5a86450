#pragma once

#include <map>
#include <memory>

#include "helpers/rpc/loop.h"
#include "helpers/rpc/stream.h"

namespace spawnd::rpc {

class Server;

// One of the caller's HTTP/2 connections. Destroying it cancels its calls.
class CallerConnection final : public Task {
 public:
  CallerConnection(Server& server, UniqueFd socket, ToHelper::Connection origin);
  ~CallerConnection() override;

  std::map<int32_t, Stream>& streams() { return streams_; }
  // Whether some call's status has yet to leave.
  bool HasUnsentAnswer() const;

 private:
  void Work() override;
  // These return false when the connection is over.
  bool Receive();
  bool Send();

  Stream* Find(int32_t id);
  void OnBegin(int32_t id);
  void OnFrame(const nghttp2_frame& frame);
  static const nghttp2_session_callbacks* Callbacks();

  Server& server_;
  const UniqueFd socket_;
  const ToHelper::Connection origin_;
  nghttp2_session* session_ = nullptr;
  std::map<int32_t, Stream> streams_;
  Buffer unsent_;
};

}  // namespace spawnd::rpc
