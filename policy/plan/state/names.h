#pragma once

#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"

// What things are called in the state directory.
namespace spawnd::policy {

std::string ShortHash(absl::string_view text);

// "@" and a hash of the policy's path. After a profile's name, it tells two policies' apart.
std::string PolicyTag(const BrokerConfig& broker);

std::string HomesOf(const BrokerConfig& broker, uid_t caller);

// The policy that used homes/UID/PROFILE first has put a file "policy@..." there, and each other
// one has PROFILE@... Sets the home's suffix, and its id unless no policy has used it yet.
absl::Status FindHome(const Host& host, const BrokerConfig& broker, const std::string& tag,
                      Access& access);

}  // namespace spawnd::policy
