#ifndef SPAWND_BROKER_SPAWN_RECORD_H_
#define SPAWND_BROKER_SPAWN_RECORD_H_

#include <map>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "policy/plan/plan.h"

namespace spawnd::broker {

// A spawn as the audit log and List tell of it. It holds no secret value.
struct SpawnRecord {
  std::string id;
  std::shared_ptr<const policy::SpawnPlan> plan;
  // The plan's, with secret values blanked.
  policy::Strings argv;
  std::string cwd;
  std::string workspace;
  std::map<std::string, std::string> labels;
  // The variables that hold a value from an env file or a secret.
  policy::Strings secret_names;
  absl::Time start_time;
  pid_t pid = 0;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_SPAWN_RECORD_H_
