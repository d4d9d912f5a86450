#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/model/policy.h"
#include "policy/plan/access.h"
#include "policy/plan/agent.h"
#include "policy/plan/context.h"
#include "policy/plan/guard/guard.h"
#include "policy/plan/paths/host.h"
#include "policy/plan/paths/mount.h"
#include "policy/plan/paths/protected_paths.h"
#include "policy/plan/paths/workspace.h"
#include "policy/plan/sources.h"

namespace spawnd::policy {

struct UpstreamAgent {
  std::string socket;
  // The request named it, so it counts only if it runs as the caller.
  bool from_request = false;
  bool operator==(const UpstreamAgent&) const = default;
};

// The files with which the broker reaches another machine or an engine. None has a link.
struct TargetPlan {
  std::string program;  // ssh, or the engine.
  std::string search_path;
  Strings identities;
  Strings known_hosts;
  // Their content, in short: a connection must not outlive the key or the trust that made it.
  std::string digest;
  bool operator==(const TargetPlan&) const = default;
};

// Everything about one spawn but the values of its secrets. The launcher, the audit log and the
// caller's Started event all read this, so they cannot disagree.
struct SpawnPlan {
  Access access;
  Strings argv;
  Strings offered;  // The names of the caller's variables, less those that are secrets.
  std::map<std::string, std::string> labels;
  std::optional<absl::Duration> timeout;
  std::string sandbox;  // The name of a named sandbox, or "".
  std::vector<Publication> publish;
  TargetPlan target;

  WorkspacePlan workspace;
  std::string cwd;            // Inside the sandbox.
  std::vector<Mount> mounts;  // In the order to be made.
  Strings restless;           // Sources that the host has replaced while this spawn was starting.
  mode_t forbidden_mode_bits = 0;  // Of set-user-id and set-group-id, those that no file may get.

  std::map<std::string, std::string> base_env;
  SourcesPlan sources;
  GuardPlan guard;

  // If the profile has an agent: where to look for it at each connection, in order.
  std::vector<UpstreamAgent> upstream_agents;
  AgentPlan agent;
};

// Decides a request. It changes nothing, reads no secret, and depends on its arguments alone.
// `protected_paths` were made for the home of `access.worker`.
absl::StatusOr<SpawnPlan> MakePlan(Access access, const Request& request,
                                   const BrokerConfig& broker,
                                   const ProtectedPaths& protected_paths, const Views& views);

// `request` less the parts that need no look at the machine: argv, variables, labels and timeout.
Request WithoutCommand(Request request);

// `later`, which takes the place of `earlier` for one spawn, with its `restless` filled in.
SpawnPlan NoteRestless(const SpawnPlan& earlier, SpawnPlan later);

// What MakePlan would give, if all else that `earlier` was made from is the same, and its request
// was too, WithoutCommand().
absl::StatusOr<SpawnPlan> PlanAgain(SpawnPlan earlier, const Request& request,
                                    const BrokerConfig& broker);

}  // namespace spawnd::policy
