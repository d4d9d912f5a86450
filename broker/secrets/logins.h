#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "policy/plan/access.h"
#include "spawnd/unique_fd.h"

// Each stored login is the file logins/UID/PROFILE@POLICY.NAME in the state directory. The broker
// only opens it. Proxies read, lock and write it, as helpers/proxy/formats/login_file.h says.
namespace spawnd::broker {

struct StoredLogin {
  std::string profile;
  std::string name;
  std::string path;
  absl::Time time;  // Of its latest tokens.
};

// `name` is as in Profile::secrets. With no login, the file is empty.
absl::StatusOr<UniqueFd> OpenLogin(const policy::BrokerConfig& config, const policy::Access& access,
                                   const std::string& name);

// The caller's, under this broker's policy.
absl::StatusOr<std::vector<StoredLogin>> ListLogins(const policy::BrokerConfig& config,
                                                    uid_t caller);

absl::Status ForgetLogin(const StoredLogin& login);

// So that a new profile does not get the logins of a deleted one of its name.
absl::Status SetLoginsAside(const policy::BrokerConfig& config, const policy::Policy& policy,
                            uid_t caller);

}  // namespace spawnd::broker
