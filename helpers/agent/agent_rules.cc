#include "helpers/agent/agent_rules.h"

#include <algorithm>

#include "base/digest/digest.h"

namespace spawnd::gates {
namespace {

// The most bytes of a worker's own text that a report quotes.
constexpr size_t kMaxClaimBytes = 200;

std::string Claim(absl::string_view text) { return std::string(text.substr(0, kMaxClaimBytes)); }

}  // namespace

AgentRules::AgentRules(const GateConfig& config, unsigned version)
    : config_(config),
      version_(version),
      known_hosts_(config.known_hosts()),
      fingerprints_(config.fingerprints().begin(), config.fingerprints().end()) {
  for (const std::string& key : config.keys()) fingerprints_.insert(SshFingerprint(key));
  for (const GateConfig::Host& host : config.hosts()) {
    hosts_.push_back({&host, known_hosts_.Find(host)});
  }
}

bool AgentRules::NamesKey(absl::string_view blob) const {
  const std::optional<SshKey> key = ParseKey(blob);
  return key && fingerprints_.contains(SshFingerprint(key->plain));
}

GateReport AgentRules::Judge(absl::string_view key, absl::string_view data,
                             const Bindings& bindings) const {
  const std::optional<SshKey> signer = ParseKey(key);
  const std::optional<LoginData> login = ParseLogin(data);
  const std::optional<absl::string_view> name = ParseSshsig(data);
  GateReport report;
  AgentUse& use = *report.mutable_use();
  use.set_key(SshFingerprint(signer ? signer->plain : key));
  use.set_purpose(login ? "login" : name ? "sign" : "other");
  if (login) use.set_user(Claim(login->user));
  if (name) use.set_sign_namespace(Claim(*name));
  if (!checks_keys()) return report;

  Objection objection;
  if (!signer || !fingerprints_.contains(use.key())) {
    objection = Deny(AGENT_KEY_NOT_ALLOWED, "may not use the key ", use.key(),
                     ". To allow it, add it to ssh_agent.keys.");
  } else if (name) {
    objection = CheckNamespace(*name);
  } else if (!login || login->key.plain != signer->plain) {
    objection = Deny(AGENT_DATA_NOT_ALLOWED,
                     "may not sign data that is neither a login with that key nor an SSH signature "
                     "(ssh-keygen -Y sign). Only ssh_agent.mode = \"forward\" signs anything.");
  } else if (checks_hosts()) {
    objection = CheckLogin(*login, bindings, use);
  }
  if (objection) *report.mutable_denial() = *std::move(objection);
  return report;
}

AgentRules::Objection AgentRules::CheckNamespace(absl::string_view name) const {
  const auto& allowed = config_.namespaces();
  if (std::find(allowed.begin(), allowed.end(), name) != allowed.end()) return std::nullopt;
  return Deny(AGENT_NAMESPACE_NOT_ALLOWED, "may not sign in the namespace ", Quoted(name),
              ". To allow it, add it to ssh_agent.sign.");
}

AgentRules::Objection AgentRules::CheckLogin(const LoginData& login, const Bindings& bindings,
                                             AgentUse& use) const {
  if (Objection objection = CheckBindings(login, bindings)) return objection;
  // Each host on the way must be allowed. The last is the one to log in to.
  std::vector<const GateConfig::Host*> hosts;
  for (const Binding& binding : bindings.verified) {
    use.set_host_key(SshFingerprint(binding.host_key.plain));
    hosts = HostsOf(binding.host_key);
    if (hosts.empty()) return DenyHost(binding.host_key, use);
  }
  const auto match = std::find_if(hosts.begin(), hosts.end(), [&](const GateConfig::Host* host) {
    return host->user().empty() || host->user() == login.user;
  });
  use.set_host(Claim(KnownHostsName(match == hosts.end() ? *hosts.front() : **match)));
  if (match != hosts.end()) return std::nullopt;
  return Deny(AGENT_USER_NOT_ALLOWED, "may not log in to ", use.host(), " as ", Quoted(login.user),
              ". To allow it, add that login to ssh_agent.hosts.");
}

AgentRules::Objection AgentRules::CheckBindings(const LoginData& login,
                                                const Bindings& bindings) const {
  const auto deny = [&](absl::string_view why) {
    return Deny(AGENT_BAD_BINDING, "may not log in as ", Quoted(login.user), ": ", why,
                ". With ssh_agent.hosts, a client must prove which host it is talking to, as "
                "OpenSSH 8.9 and later do.");
  };
  if (bindings.failed) return deny("a session binding failed on this connection");
  if (bindings.verified.empty() || bindings.verified.back().forwarding) {
    return deny("the client sent no session binding for the login");
  }
  const Binding& last = bindings.verified.back();
  if (login.session_id != last.session_id) return deny("it is not for the bound session");
  if (login.host_key && *login.host_key != last.host_key.blob) {
    return deny("it is not for the bound host key");
  }
  if (!login.host_key && bindings.verified.size() > 1) {
    return deny("a login through a forwarded agent must be host-bound");
  }
  return std::nullopt;
}

std::vector<const GateConfig::Host*> AgentRules::HostsOf(const SshKey& key) const {
  std::vector<const GateConfig::Host*> found;
  if (known_hosts_.Revokes(key)) return found;
  for (const AllowedHost& host : hosts_) {
    if (host.trust.keys.contains(key.plain) ||
        (key.certificate && host.trust.authorities.contains(key.certificate->authority) &&
         CertificateFault(*key.certificate, host.entry->name()).empty())) {
      found.push_back(host.entry);
    }
  }
  return found;
}

Denial AgentRules::DenyHost(const SshKey& key, AgentUse& use) const {
  use.set_host(Claim(known_hosts_.NameOf(key)));
  const std::string what =
      absl::StrCat("may not log in to or through ", use.host().empty() ? "the host" : use.host(),
                   " with key ", use.host_key());
  if (known_hosts_.Revokes(key)) {
    return Deny(AGENT_HOST_NOT_ALLOWED, what,
                ": ssh_agent.known_hosts marks that key or its authority as revoked.");
  }
  for (const AllowedHost& host : hosts_) {
    if (!key.certificate || !host.trust.authorities.contains(key.certificate->authority)) continue;
    return Deny(AGENT_HOST_NOT_ALLOWED, what, ": its certificate ",
                CertificateFault(*key.certificate, host.entry->name()),
                ". Replace the certificate, or correct ssh_agent.hosts.");
  }
  for (const AllowedHost& host : hosts_) {
    // A host that the file knows by another name is not the missing one.
    const bool elsewhere = !use.host().empty() && use.host() != host.entry->name();
    if (elsewhere || !host.trust.keys.empty() || !host.trust.authorities.empty()) continue;
    return Deny(AGENT_HOST_UNKNOWN, what, ": ssh_agent.known_hosts has no key for ",
                KnownHostsName(*host.entry), ". Outside the sandbox, check the output of ",
                "`ssh-keyscan -p ", host.entry->port(), " ", host.entry->name(),
                "` and add it to that file (by default, ~/.ssh/known_hosts).");
  }
  return Deny(AGENT_HOST_NOT_ALLOWED, what,
              ". To allow it, add the host to ssh_agent.hosts, and have that key listed for it in "
              "ssh_agent.known_hosts (by default, ~/.ssh/known_hosts).");
}

}  // namespace spawnd::gates
