#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "helpers/proxy/credentials/leases.h"
#include "helpers/proxy/credentials/rules.h"
#include "helpers/proxy/credentials/swaps.h"
#include "helpers/proxy/credentials/token_exchange.h"
#include "helpers/proxy/credentials/traffic.h"

namespace spawnd::proxy {

// What all of a proxy's connections share.
struct Services {
  Services(const Executor& executor, std::function<void(const Settings&)> on_settings)
      : broker(executor, std::move(on_settings)), traffic(executor, broker) {}

  BrokerLink broker;
  Tls tls{broker.settings()};
  Keyring keyring;
  Logins logins{broker, keyring};
  LeaseKeeper leases{broker};
  Traffic traffic;
  // Runs a task on a new connection that has no sockets yet. False if there is no room for one.
  std::function<bool(const std::function<Task<>(ProxyConnection&)>&)> adopt;
};

// Refuses an upgrade after which the proxy could read neither requests nor replies.
void CheckUpgrade(const Head& head, bool only_web_socket);

// A compressed reply costs more to search, and a compressed WebSocket cannot be.
void AskForPlainReply(Head& head);

// What one request keeps from one try to the next, so that it is neither asked nor held twice.
struct Asking {
  Clock::time_point deadline = Clock::time_point::max();
  std::set<std::pair<uint64_t, std::string>> approved;  // By the keyring's epoch, and credential.
};

// One try at one request to a host at which the proxy ends TLS. Its steps are in order, and each
// may throw a Refusal. No real value is touched before Send().
class SecretRequest {
 public:
  SecretRequest(Services& services, ProxyConnection& connection, RequestBody& body, Head head,
                const Endpoint& endpoint, Asking& asking);
  SecretRequest(const SecretRequest&) = delete;
  ~SecretRequest() { connection_.permits.recheck = nullptr; }

  // Judges it, and waits for any approval. A result is the proxy's own reply, and nothing is to be
  // sent. It stops early once it is stale().
  Task<std::optional<WholeReply>> Prepare();
  // Once there is a server to send it to.
  Task<> Announce();
  // If so, the policy has changed since it was judged, and it must start again.
  bool stale() const { return epoch_ != services_.keyring.epoch(); }
  // `hidden` is the connection's. With `may_repeat`, the outcome can be kAgain.
  Task<Exchange::Outcome> Send(Hidden& hidden, bool may_repeat);

 private:
  Task<std::optional<WholeReply>> Judge();
  Task<> FindCredentials();
  Task<> AwaitApproval(const Credential& credential);
  Task<> PrepareSigning(const Credential& lease);
  Record UseOf(const Credential& credential) const;
  std::optional<std::string> RealValue(const Credential& credential, const std::string& id);
  void PutInRealValues(Head& head, std::string& body, Hidden& hidden, Hidden& hidden_once);
  Task<bool> OnStatus(int status);
  Task<Exchange::Outcome> SendWhole(const Head& head, const std::string& body, Scrubber scrubber);

  Services& services_;
  ProxyConnection& connection_;
  RequestBody& body_;
  Asking& asking_;
  const Head head_;
  const Endpoint endpoint_;
  const uint64_t epoch_;
  Swaps swaps_;
  RuleCheck rules_;
  std::map<std::string, std::shared_ptr<StoredLogin>> logins_;  // Those of this host, by name.
  SharedCredential issuer_;  // The login whose token endpoint this is.
  std::optional<TokenExchange> token_exchange_;
  std::optional<Signing> signing_;
  std::map<std::string, std::string> sent_;  // Secrets' values, by name.
  std::map<std::shared_ptr<StoredLogin>, uint32_t> sent_generations_;
  std::list<Traffic::Entry> uses_;
  std::string about_;  // The name of the credential that is being judged.
  bool may_repeat_ = false;
};

}  // namespace spawnd::proxy
