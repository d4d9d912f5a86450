#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "policy/model/load/load.h"

namespace spawnd::policy {

inline constexpr size_t kMaxPolicyBytes = 8 << 20;

// Finds and reads the files of one policy. It reports to `problems` any that cannot be read, and
// any file, link or directory through which someone but `owner` and root could change the policy.
class TrustedFiles final : public PolicyInputs {
 public:
  // `subject` is what the messages say could be changed.
  TrustedFiles(uid_t owner, std::vector<Problem>& problems, std::string subject = "the policy")
      : owner_(owner), problems_(problems), subject_(std::move(subject)) {}

  // Reports only what cannot be read.
  void TrustEveryone() { trusting_ = true; }
  // Takes a file whose owner this user namespace does not map for root's. Only for a file that can
  // give nothing.
  void TrustUnmapped() { unmapped_files_ = true; }

  // Checks `path` without opening it. It may be missing, if nobody else could create it.
  void Check(const std::string& path);

  // Nothing if the file cannot be read, or takes the files read so far past kMaxPolicyBytes.
  std::optional<std::string> Read(const std::string& path) override;

  Strings Match(const std::string& pattern, size_t literal) override;
  std::optional<Account> User(const NameOrId& user) override {
    return std::visit([](const auto& key) { return FindUser(key); }, user);
  }
  std::optional<gid_t> Group(const std::string& name) override { return FindGroup(name); }

 private:
  Strings MatchStep(const std::string& directory, const std::string& step);
  std::optional<std::string> CheckWayTo(const std::string& path);
  void CheckWriters(const std::string& path, const struct stat& info);
  bool OthersCanWrite(const std::string& path, const struct stat& info);
  bool IsPrivateGroup(const struct stat& info);
  std::nullopt_t Fail(const std::string& path, std::string message);

  uid_t owner_;
  std::vector<Problem>& problems_;
  std::string subject_;
  size_t bytes_left_ = kMaxPolicyBytes;
  bool too_large_ = false;
  bool trusting_ = false;
  bool unmapped_files_ = false;
  std::set<std::string> checked_;
  std::map<std::pair<uid_t, gid_t>, bool> private_groups_;
};

}  // namespace spawnd::policy
