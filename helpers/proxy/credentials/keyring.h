#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "helpers/proxy/proxy.pb.h"
#include "helpers/proxy/text/scrubber.h"
#include "helpers/proxy/text/target.h"
#include "policy/requests/scope.h"

namespace spawnd::proxy {

// One of the profile's secrets, logins or leases, without its value.
struct Credential {
  explicit Credential(Settings::Placeholder described);

  bool is_login() const { return entry.kind() == Settings::Placeholder::LOGIN; }
  bool is_lease() const { return entry.kind() == Settings::Placeholder::AWS; }
  const std::string& label() const { return is_lease() ? entry.table() : entry.name(); }
  // `place` is as in swap_in.
  bool SwapsIn(absl::string_view place) const;

  const Settings::Placeholder entry;
  const requests::Scope scope;
};
using SharedCredential = std::shared_ptr<const Credential>;

// The credentials in the latest settings, and the values to take out of replies.
class Keyring {
 public:
  void Update(const Settings& settings);

  // It grows when anything but a value changes. What was judged before then must be judged again.
  uint64_t epoch() const { return epoch_; }

  // Those that are swapped there, or whose token endpoint is there.
  std::vector<SharedCredential> At(const Endpoint& endpoint) const;
  // Whether no other credentials may go there.
  bool IsExclusive(const Endpoint& endpoint) const;
  // Null if the placeholder is none of this profile's.
  SharedCredential OwnerOf(const std::string& id) const;
  SharedCredential Named(const std::string& name) const;

  // A server may yet repeat the last few values of each, so those stay hidden too.
  void Hide(const std::string& name, std::vector<std::string> values);
  std::shared_ptr<const Needles> needles();

 private:
  std::vector<SharedCredential> credentials_;
  std::string described_;
  uint64_t epoch_ = 0;
  std::map<std::string, std::deque<std::vector<std::string>>> hidden_;
  std::shared_ptr<const Needles> needles_;  // Null while it is out of date.
};

}  // namespace spawnd::proxy
