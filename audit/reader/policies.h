#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "audit/writer/record.h"
#include "policy/model/policy.h"

// Reads back the policies that brokers have loaded: see audit/writer/archive.h.
namespace spawnd::audit {

struct ArchivedPolicy {
  std::string hash;
  std::string host;
  absl::Time load_time;
  bool system = false;
  bool guards_projects = false;  // Not in 0.1.0, where any two profiles could share one.
  std::string owner;             // The name of the broker's user.
  std::string home;
  std::vector<policy::SourceFile> files;  // The main one first, with blanked text. Never empty.
};

// The one that a `policy` record of the log in `directory` names, checked against its hash. The
// record must have `files`.
absl::StatusOr<ArchivedPolicy> PolicyOf(const std::string& directory, const Record& record);

// RFC 3339, a local date or date and time, or an age such as 2h or 7d.
absl::StatusOr<absl::Time> ParseTime(absl::string_view text);

// For each host, owner and policy path in the logs in `directories`, the last policy loaded at or
// before `since`; then each other version that was loaded up to `until`, oldest first. Each is
// checked against its hash. The built-in policy is left out. It is an error if there is none, or if
// a log has been pruned past `since`.
absl::StatusOr<std::vector<ArchivedPolicy>> PoliciesBetween(
    const std::vector<std::string>& directories, absl::Time since, absl::Time until);

}  // namespace spawnd::audit
