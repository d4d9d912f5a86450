#ifndef SPAWND_POLICY_PLAN_CONTEXT_H_
#define SPAWND_POLICY_PLAN_CONTEXT_H_

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/accounts.h"
#include "policy/policy.h"

// What a plan is made from, besides the policy and the host's files.
namespace spawnd::policy {

// Who is asking, according to the kernel.
struct Caller {
  uid_t uid = 0;
  // It reached the main socket from inside a sandbox, so its uid proves nothing.
  bool escaped = false;
  bool operator==(const Caller&) const = default;
};

// What is fixed for the life of a broker.
struct BrokerFacts {
  struct Place {
    std::string path;
    std::string holds;  // Completes "which holds ...".
  };

  Account owner;
  std::string state_dir;  // With no links.
  std::string agent_socket;
  std::string hostname;
  std::string search_path;              // Its PATH.
  std::vector<Place> protected_places;  // Besides those that the policy gives rise to.
  Strings programs;                     // spawnd's own.
};

struct Request {
  std::string profile;
  Strings argv;
  std::string cwd;
  std::string workspace;
  std::string caller_cwd;
  bool no_workspace = false;
  Strings offered;  // The names of the variables that the caller offers.
  std::string agent_socket;
  std::optional<std::string> term;  // Set if the worker has a terminal.
  std::optional<absl::Duration> timeout;
  std::map<std::string, std::string> labels;
};

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PLAN_CONTEXT_H_
