#pragma once

#include <map>
#include <optional>
#include <vector>

#include "helpers/proxy/connection.h"
#include "helpers/proxy/dial_turns.h"
#include "helpers/proxy/proxy.pb.h"
#include "helpers/proxy/text/target.h"

namespace spawnd::proxy {

inline constexpr int kBrokerFd = 3;

// The proxy's end of what proxy.proto describes.
class BrokerLink {
 public:
  explicit BrokerLink(const Executor& executor) : socket_(executor, kBrokerFd) {}

  // Handles messages until one brings a client or a relay, and returns its one or two sockets. None
  // once the sandbox has ended. Throws if the proxy cannot go on.
  Task<std::vector<UniqueFd>> Accept();

  // Opens `connection.outside`, or throws the broker's Refusal.
  Task<ToProxy::Dialled> Dial(const Endpoint& endpoint, ProxyConnection& connection);

  // Whether the profile may go there. If not, the broker has told the caller.
  Task<bool> Allows(const Endpoint& endpoint);

  Task<> Deny(Reason reason, const Refusal& refusal, const Endpoint& endpoint);

  // The latest. They may change at any co_await.
  const Settings& settings() const { return settings_; }

 private:
  struct Answer {
    Signal& changed;
    std::optional<ToProxy::Dialled> dialled;
    UniqueFd socket;
  };

  Task<> Send(const FromProxy& message);
  Task<ToProxy::Dialled> Ask(const Endpoint& endpoint, Signal& changed, UniqueFd* socket);
  void Configure(int file);

  boost::asio::posix::stream_descriptor socket_;
  Settings settings_;
  std::map<uint64_t, Answer> answers_;
  DialTurns turns_;
  uint64_t next_id_ = 0;
  bool ended_ = false;
};

}  // namespace spawnd::proxy
