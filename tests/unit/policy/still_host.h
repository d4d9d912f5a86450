#pragma once

#include <map>
#include <string>

#include "policy/plan/paths/host.h"

namespace spawnd::policy {

// For a tree that never changes, so that many plans are quick.
class StillHost final : public Host {
 public:
  Resolved Resolve(const std::string& path) const override {
    const auto [entry, is_new] = known_.try_emplace(path);
    if (is_new) entry->second = LocalHost().Resolve(path);
    return entry->second;
  }
  absl::StatusOr<std::string> Read(const std::string& path, size_t limit) const override {
    return path.starts_with("/etc/") ? "" : LocalHost().Read(path, limit);
  }
  absl::StatusOr<Strings> List(const std::string& path) const override {
    return LocalHost().List(path);
  }
  bool MayBrowse(const std::string& path) const override { return LocalHost().MayBrowse(path); }
  absl::StatusOr<Listing> ListPrivate(const std::string&) const override { return Listing(); }

 private:
  mutable std::map<std::string, Resolved> known_;
};

}  // namespace spawnd::policy
