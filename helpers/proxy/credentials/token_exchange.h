#pragma once

#include <memory>
#include <optional>
#include <string>

#include "helpers/proxy/credentials/logins.h"
#include "helpers/proxy/exchange.h"

namespace spawnd::proxy {

// One request to a login's token endpoint. From Begin() to its end, no other proxy makes one.
class TokenExchange {
 public:
  // Of a request or a reply, so that any login fits in its file.
  static constexpr size_t kMaxBodyBytes = 24 << 10;

  // Refuses a request that is no plain POST to the login's endpoint, if a server may take it for
  // one.
  static void CheckTarget(const Credential& login, const Head& request);

  TokenExchange(BrokerLink& broker, Logins& logins, SharedCredential credential)
      : broker_(broker), logins_(logins), credential_(std::move(credential)) {}
  TokenExchange(const TokenExchange&) = delete;
  ~TokenExchange();

  // Gives the reply if the stored login can, so that nothing need be sent.
  Task<std::optional<WholeReply>> Begin(const Head& head, const std::string& body);
  // Makes the request that is to be sent of the worker's.
  void Rewrite(Head& head, std::string& body) const;
  // Sends it, and stores what it grants, whatever becomes of the worker meanwhile. The result has
  // placeholders.
  Task<WholeReply> Run(ProxyConnection& connection, const Head& head, const std::string& body,
                       Scrubber scrubber);

 private:
  Task<> AwaitTurn();
  // Of the tokens that the worker has. Unset unless it asks for more of the stored login's.
  std::optional<uint32_t> WorkersGeneration() const;
  void Store(WholeReply& reply, Scrubber& scrubber);
  std::string Logout() const;

  BrokerLink& broker_;
  Logins& logins_;
  const SharedCredential credential_;
  std::shared_ptr<StoredLogin> stored_;  // Locked.
  TokenRequest request_;
  std::string origin_;
  std::string refresh_token_;  // The real one to send.
};

}  // namespace spawnd::proxy
