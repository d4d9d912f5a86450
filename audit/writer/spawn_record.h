#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "policy/plan/plan.h"

namespace spawnd::audit {

struct PolicyVersion;

// A spawn as the audit log and List tell of it.
struct SpawnRecord {
  std::string id;
  std::shared_ptr<const policy::SpawnPlan> plan;
  std::shared_ptr<const PolicyVersion> policy;  // The one that decided it.
  std::string sandbox_id;                       // Of its named sandbox, or "".
  // The plan's, with secret values blanked.
  policy::Strings argv;
  std::string cwd;
  std::string workspace;
  std::vector<policy::AddedDirectory> added;
  std::map<std::string, std::string> labels;
  policy::Restriction restriction;
  // The variables that hold a value from an env file or a secret.
  policy::Strings secret_names;

  std::vector<policy::Publication> published;
  absl::Time start_time;
  pid_t pid = 0;
  bool detached = false;
  std::string approval;  // The id of the one that let it start, or "".
};

}  // namespace spawnd::audit
