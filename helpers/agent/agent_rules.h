#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/text.h"
#include "helpers/agent/gate.pb.h"
#include "helpers/agent/known_hosts.h"
#include "helpers/agent/signed_data.h"

namespace spawnd::gates {

// A session-bind@openssh.com message: a host's proof that it took part in a session.
struct Binding {
  SshKey host_key;
  std::string session_id;
  bool forwarding = false;  // The agent is being lent to that host, not logging in to it.
};

// What one connection has proved.
struct Bindings {
  std::vector<Binding> verified;
  bool failed = false;  // Never cleared, because ssh carries on after a failed binding.
};

// What a profile lets the agent sign. docs/ssh-agent.md gives the reasons for each rule.
class AgentRules {
 public:
  explicit AgentRules(const GateConfig& config, unsigned version = 0);

  // New rules are made in the place of the old, with another version.
  unsigned version() const { return version_; }

  bool checks_keys() const { return !config_.forward(); }
  bool checks_hosts() const { return checks_keys() && !config_.any_host(); }

  // Whether `blob` is one of the profile's keys, or a certificate of one.
  bool NamesKey(absl::string_view blob) const;

  // The report has a denial unless `key` may sign `data`.
  GateReport Judge(absl::string_view key, absl::string_view data, const Bindings& bindings) const;

  // The broker puts `profile "NAME" ` before the message.
  template <typename... Parts>
  Denial Deny(Reason reason, const Parts&... message) const {
    Denial denial;
    denial.set_reason(reason);
    denial.set_message(absl::StrCat("profile ", Quoted(config_.profile()), " ", message...));
    return denial;
  }

 private:
  struct AllowedHost {
    const GateConfig::Host* entry;
    KnownHosts::Trust trust;
  };
  using Objection = std::optional<Denial>;

  Objection CheckNamespace(absl::string_view name) const;
  Objection CheckLogin(const LoginData& login, const Bindings& bindings, AgentUse& use) const;
  Objection CheckBindings(const LoginData& login, const Bindings& bindings) const;
  // The entries of `hosts` that `key` speaks for.
  std::vector<const GateConfig::Host*> HostsOf(const SshKey& key) const;
  Denial DenyHost(const SshKey& key, AgentUse& use) const;

  const GateConfig& config_;
  unsigned version_;
  const KnownHosts known_hosts_;
  std::set<std::string> fingerprints_;
  std::vector<AllowedHost> hosts_;
};

}  // namespace spawnd::gates
