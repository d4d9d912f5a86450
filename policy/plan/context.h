#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/accounts.h"
#include "policy/model/policy.h"

// What a plan is made from, besides the policy and the host's files.
namespace spawnd::policy {

struct SpawnPlan;

// Who is asking. No request has a say in it.
struct Caller {
  // From the kernel. A worker has those of the caller that its first ancestor ran for.
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;  // Sorted.
  // It counts as `escaped` because /proc hides its user namespace from the broker.
  bool hidden = false;
  // It reached the main socket from inside a sandbox, so its uid proves nothing.
  bool escaped = false;
  // Set if it is the worker of this spawn, on the socket inside its sandbox.
  std::shared_ptr<const SpawnPlan> parent;
  std::string parent_id;
  bool operator==(const Caller&) const = default;
};

// What is fixed for the life of a broker.
struct BrokerConfig {
  struct Place {
    std::string path;
    std::string holds;         // Completes "which holds ...".
    bool lends_files = false;  // home_files may be copied from it.
  };

  bool system = false;
  bool is_private = false;  // It serves one run of spawnctl, and ends with that.
  Account owner;
  std::string state_dir;    // With no links.
  std::string policy_path;  // Absolute, or "" for the built-in policy.
  std::string agent_socket;
  std::string credentials_dir;  // systemd's, or "".
  std::string hostname;
  std::string search_path;              // Its PATH.
  std::vector<Place> protected_places;  // Besides those that the policy gives rise to.
  Strings programs;                     // spawnd's own.
  std::string spawnctl;                 // One of them, or "" if it is not installed.
  // Those of its variables that hold an absolute path, where a secret's command may look.
  std::map<std::string, std::string> path_variables;
};

// A port of the sandbox's loopback, on the host's.
struct Publication {
  int host_port = 0;  // 0: any that is free.
  int port = 0;
  bool operator==(const Publication&) const = default;
};

// A directory beside the workspace.
struct AddedDirectory {
  std::string path;
  bool read_only = false;
  bool operator==(const AddedDirectory&) const = default;
};

// What one request gives up of its profile.
struct Restriction {
  bool read_only = false;
  bool no_agent = false;
  std::optional<std::vector<HostRule>> hosts;    // Unset: the profile's. Empty: no network.
  std::optional<std::set<std::string>> secrets;  // Unset: the profile's.
  bool operator==(const Restriction&) const = default;

  bool empty() const { return !read_only && !no_agent && !hosts && !secrets; }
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
  std::string sandbox;  // The name of a named sandbox, or "".
  bool extra_fds = false;
  std::vector<Publication> publish;
  std::vector<AddedDirectory> add_dirs;
  bool operator==(const Request&) const = default;
};

}  // namespace spawnd::policy
