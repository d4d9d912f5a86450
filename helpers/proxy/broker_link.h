#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/ipc/frame.h"
#include "helpers/proxy/connection.h"
#include "helpers/proxy/dial_turns.h"
#include "helpers/proxy/dns/addresses.h"
#include "helpers/proxy/proxy.pb.h"
#include "helpers/proxy/text/target.h"

namespace spawnd::proxy {

inline constexpr int kBrokerFd = 3;

// The proxy's end of what proxy.proto describes.
class BrokerLink {
 public:
  struct Accepted {
    std::vector<UniqueFd> sockets;  // A client's one, or a relay's two.
    Permits permits;
    bool resolver = false;  // The one socket is the DNS server's.
  };

  // `on_settings` is given the old ones after each change, before the broker has its receipt.
  BrokerLink(const Executor& executor, std::function<void(const Settings&)> on_settings)
      : socket_(executor, kBrokerFd), on_settings_(std::move(on_settings)) {}

  // Handles messages until one brings a client or a relay. It has no sockets once the sandbox has
  // ended. Throws if the proxy cannot go on.
  Task<Accepted> Accept();

  // Opens `connection.outside`, or throws the broker's Refusal. This and the next but one wait for
  // an approval if the host needs one.
  Task<ToProxy::Dialled> Dial(const Endpoint& asked, ProxyConnection& connection);

  // With the name in place of an address that the proxy made up for it.
  Endpoint Named(Endpoint endpoint);

  // Whether the profile may go there. If not, the broker has told the caller.
  Task<bool> Allows(const Endpoint& endpoint, ProxyConnection& connection);

  // Whether `use` has been approved. If not, it waits until that may have changed, and so may the
  // settings. It throws the Refusal, of which the caller has been told. `deadline` is the request's
  // own, and starts at the far future.
  Task<bool> Approves(const Endpoint& endpoint, const FromProxy::Use& use, Stream& client,
                      bool body_unread, Clock::time_point& deadline);

  // Returns once the caller has been told that a name that was looked up is not allowed.
  Task<> ReportRefused(std::string name);

  // Before a placeholder is used: has its value brought up to date, if it has not just been.
  Task<> Freshen(std::string name);
  // After its host has answered 401 to `value`. Returns whether there is another by now.
  Task<bool> Rejected(std::string name, std::string value);
  // After any other answer.
  void Admitted(const std::string& name) { values_[name].next_rejection = {}; }

  // A lease will soon end. With `ask`, has it fetched again. It waits only if that is `needed`.
  Task<> Renew(std::string name, bool ask, bool needed);
  // Invalid if the broker cannot open it, or another request has taken it.
  Task<UniqueFd> OpenLogin(std::string name);
  // Around each wait for a login's tokens, during which the broker must not kill this process.
  void LoggingIn(bool begins);

  // Returns once the log has it, or else why it has not.
  Task<std::string> Record(FromProxy::Record record);
  void Deny(Reason reason, const Refusal& refusal, const Endpoint& endpoint);
  // Messages are sent in order, and at once if there is room.
  void Post(const FromProxy& message);

  // The sandbox has.
  bool ended() const { return ended_; }
  Executor executor() { return socket_.get_executor(); }

  // The latest. They may change at any co_await.
  const Settings& settings() const { return settings_; }

  // Dial() takes each of these for its name.
  NameAddresses addresses;

 private:
  struct Answer {
    Signal& changed;
    std::optional<ToProxy::Dialled> dialled;
    UniqueFd socket;
  };

  // Of the value behind one placeholder.
  struct Freshness {
    bool asking = false;
    Clock::time_point asked;
    Clock::time_point next_check;
    Clock::time_point next_rejection;
    UniqueFd file;
  };

  void Refresh(const std::string& name, bool rejected, bool expiring = false);
  Task<> AwaitRefresh(const Freshness& freshness, Clock::duration patience);
  void Flush();
  Task<ToProxy::Dialled> Ask(const Endpoint& endpoint, Signal& changed, UniqueFd* socket,
                             const FromProxy::Use* use = nullptr);
  // What waits for an approval.
  struct Held {
    std::string question;
    uint64_t news;  // `news_` when it was asked.
    Endpoint endpoint;
    std::string secret;
    bool body_unread = false;
  };
  Task<> Hold(const Held& held, Stream& client, Clock::time_point& deadline);
  void Configure(int file);
  Task<> RecordLookUp(const Endpoint& endpoint, ProxyConnection& connection);

  boost::asio::posix::stream_descriptor socket_;
  const std::function<void(const Settings&)> on_settings_;
  Settings settings_;
  uint64_t version_ = 0;  // Of the settings.
  uint64_t news_ = 0;     // It grows whenever a question may have another answer.
  size_t held_uploads_ = 0;
  std::map<std::string, Freshness> values_;
  std::set<Signal*> awaiting_values_;
  std::map<uint64_t, Answer> answers_;
  std::map<uint64_t, std::optional<std::string>> recorded_;
  Outbox outbox_;
  bool flushing_ = false;
  int logins_ = 0;
  DialTurns turns_;
  // The names that only a wildcard allows and the log has, and when there is room for the next.
  std::set<std::string> looked_up_;
  Clock::time_point next_look_up_ = Clock::time_point::min();
  uint64_t next_id_ = 0;
  bool ended_ = false;
};

}  // namespace spawnd::proxy
