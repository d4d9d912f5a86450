#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "helpers/proxy/broker_link.h"
#include "helpers/proxy/credentials/keyring.h"
#include "helpers/proxy/formats/login_file.h"
#include "helpers/proxy/formats/tokens.h"

namespace spawnd::proxy {

// What this proxy knows of one of the profile's logins.
class StoredLogin {
 public:
  StoredLogin(UniqueFd opened, SharedCredential of, Keyring& keyring)
      : file(std::move(opened)), credential(std::move(of)), keyring_(keyring) {}

  // Looks at the file again.
  void Load();
  // The real token behind a placeholder. Unset for a refresh token's, and when nobody is logged in.
  std::optional<std::string> TokenOf(const std::string& id) const;

  LoginFile file;
  const SharedCredential credential;
  // Null if the file is blank, or is damaged or another endpoint's.
  std::optional<Login> login;
  // The generation of tokens to which a host has answered 401.
  std::optional<uint32_t> rejected;

 private:
  Keyring& keyring_;
};

class Logins {
 public:
  Logins(BrokerLink& broker, Keyring& keyring) : broker_(broker), keyring_(keyring) {}

  // Up to date with its file, which the broker opens when it is first needed and after a logout.
  Task<std::shared_ptr<StoredLogin>> Get(SharedCredential credential);
  // Closes those that the keyring no longer has.
  void Update();

 private:
  BrokerLink& broker_;
  Keyring& keyring_;
  std::map<std::string, std::shared_ptr<StoredLogin>> open_;
};

// A login's token_url.
std::string TokenUrlOf(const Credential& login);

}  // namespace spawnd::proxy
