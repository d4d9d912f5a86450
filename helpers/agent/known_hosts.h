#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/ssh/key.h"
#include "helpers/agent/gate.pb.h"

namespace spawnd::gates {

// "host", or "[host]:port" off port 22.
std::string KnownHostsName(const GateConfig::Host& host);

// A known_hosts file, as sshd(8) describes it. Like ssh, it skips a line that it cannot read.
class KnownHosts {
 public:
  // The keys that the file gives one host and port.
  struct Trust {
    std::set<std::string> keys;
    std::set<std::string> authorities;
  };

  explicit KnownHosts(absl::string_view text);

  Trust Find(const GateConfig::Host& host) const;

  // Whether any @revoked line, whatever host it names, holds the key or its authority.
  bool Revokes(const SshKey& key) const;

  // What the file calls the owner of `key`, or "". Only for messages and the audit log.
  std::string NameOf(const SshKey& key) const;

 private:
  struct Entry {
    bool authority;
    std::string hosts;
    std::string key;
  };

  std::vector<Entry> entries_;
  std::set<std::string> revoked_;
};

// Why `certificate` does not name `host` now, or "" if it does. The caller trusts its authority.
absl::string_view CertificateFault(const Certificate& certificate, absl::string_view host);

}  // namespace spawnd::gates
