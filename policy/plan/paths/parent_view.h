#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "policy/plan/context.h"
#include "policy/plan/paths/covers.h"
#include "policy/plan/paths/host.h"

namespace spawnd::policy {

// What a caller has of the host's files, and so the most that its spawn's workspace may be. For a
// caller outside any sandbox, that is everything.
class ParentView {
 public:
  static absl::StatusOr<ParentView> Of(const Caller& caller, const Host& host);

  bool IsWritable(const std::string& path) const;

  // For the child to take on.
  const Covers& covers() const { return covers_; }

  // `path` has no links.
  bool Has(const std::string& path) const;

  // Refuses a path from a request without looking it up: the outcome of that would tell a worker
  // about the host. An empty path passes.
  absl::Status CheckRequested(const std::string& path) const;

  static absl::Status Outside(const std::string& path);

 private:
  bool InTrees(const std::string& path) const;
  absl::Status Inherit(const Mount& mount, const Host& host);

  const SpawnPlan* parent_ = nullptr;
  Covers covers_;
};

}  // namespace spawnd::policy
