#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "policy/review/review.h"

namespace spawnd::policy {

// Which machine an ssh login leads to, by /etc/hosts and host keys. No name server is asked.
class Machines {
 public:
  struct Machine {
    // A port other than 22 of this machine may be a guest's, or a tunnel.
    enum Place { kElsewhere, kMaybeHere, kHere };

    Strings marks;  // Two names of one machine have one of these in common.
    Place place = kElsewhere;
  };

  explicit Machines(const Review& review) : review_(review) {}

  // Unset `known_hosts` are the usual ones of `worker`.
  const Machine& Of(const Login& login, const std::optional<Strings>& known_hosts,
                    const Account& worker);

 private:
  struct KnownHosts {
    std::multimap<std::string, std::string> by_name;            // To a fingerprint.
    std::vector<std::pair<std::string, std::string>> patterns;  // And hashed names.
  };

  void LookAround();
  const KnownHosts& Read(const std::string& path);
  Strings KeysOfHost(const std::string& name, const Strings& files);

  const Review& review_;
  bool looked_ = false;
  std::multimap<std::string, std::string> addresses_;  // By name.
  std::set<std::string> own_names_;                    // With addresses.
  std::set<std::string> own_keys_;
  std::map<std::string, KnownHosts> files_;
  std::map<std::pair<std::string, Strings>, Machine> known_;
};

}  // namespace spawnd::policy
