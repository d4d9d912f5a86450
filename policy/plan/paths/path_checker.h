#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"
#include "policy/plan/paths/protected_paths.h"

namespace spawnd::policy {

// The checks that every host path passes before it gets into one spawn's plan.
class PathChecker {
 public:
  // How a sandbox would get a path.
  struct Use {
    absl::string_view as;  // Completes "may not use PATH as ...".
    absl::string_view fix;
    bool writable = false;
    bool workspace = false;
    bool copy = false;
  };

  // `caller_agent` is the path that the request names, or "".
  PathChecker(const Access& access, const BrokerConfig& broker,
              const ProtectedPaths& protected_paths, const Views& views,
              const std::string& caller_agent);

  const Views& views() const { return views_; }
  const Host& host() const { return views_.worker; }
  const ProtectedPaths& protected_paths() const { return protected_paths_; }

  // `profile "NAME"`, to start a message with.
  const std::string& who() const { return who_; }

  // Refuses a path that was reached through a link that a worker could have made. `key` says what
  // named it.
  absl::Status CheckLinks(const Resolved& resolved, absl::string_view key) const;

  // The same for a path in the policy, which in a system broker no other user's link may steer.
  absl::Status CheckPolicyLinks(const Resolved& resolved, absl::string_view key) const;

  // Resolves a path that the policy's `key` names. It must exist and pass CheckPolicyLinks().
  absl::StatusOr<Resolved> Source(const std::string& path, absl::string_view key,
                                  const Host& view) const;
  absl::StatusOr<Resolved> Source(const std::string& path, absl::string_view key) const {
    return Source(path, key, host());
  }

  // The content of a Source() that is to be copied into the sandbox.
  absl::StatusOr<std::string> Read(const Resolved& file, absl::string_view key) const;

  // Refuses a path that is, holds or lies inside a protected one.
  absl::Status CheckExposure(const std::string& path, const Use& use) const;

  // Refuses if /usr or /etc would show this worker a protected path.
  absl::Status CheckBase() const;

 private:
  const Access& access_;
  const BrokerConfig& broker_;
  const ProtectedPaths& protected_paths_;
  const Views views_;
  const std::string who_;
  ProtectedPaths::Entry caller_agent_;
};

}  // namespace spawnd::policy
