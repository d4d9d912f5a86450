#pragma once

#include <map>
#include <string>
#include <vector>

#include "policy/review/review.h"

// What a profile's workers get, by the broker's own functions.
namespace spawnd::policy {

struct Answer {
  bool allowed = false;
  std::string why;
  std::string key;    // The one that decides, or "".
  bool asks = false;  // It is allowed, but only with approval.
};

// The secrets whose placeholders are swapped on the way to somewhere that the proxy may go.
Strings SecretsFor(const Profile& profile, const std::string& host, int port);

// `request` as it is; but if only its `caller_cwd` could give a workspace and cannot, with none.
Request WithUsableWorkspace(const Review& review, const Access& access, Request request);

// For each variable that a worker gets, the key that supplies it, or "base". `inherited` are taken
// to be in the broker's environment, and `filed` in any env file that cannot be read.
std::map<std::string, std::string> VariableSources(const Review& review, const SpawnPlan& plan,
                                                   const Strings& inherited = {},
                                                   const Strings& filed = {});

// Whether the variable that `key` supplies holds a placeholder.
bool IsKeyOfPlaceholder(const Profile& profile, const std::string& key);

// One place at which a sandbox has a host path.
struct Sighting {
  std::string target;
  const Mount* bind;
  bool writable;
  bool hidden;
};
// `path` has no links.
std::vector<Sighting> Sightings(const SpawnPlan& plan, const std::string& path);

bool IsWritable(const SpawnPlan& plan, const std::string& target);

absl::StatusOr<Answer> AskVariable(const Review& review, const SpawnPlan& plan,
                                   const std::string& name);
// `path` is absolute. Under workspace.roots, it is answered for a workspace there, unless
// `plan` shows it or the workspace was `named`.
Answer AskPath(const Review& review, const SpawnPlan& plan, const std::string& path, bool named);
// HOST[:PORT]. Nothing is looked up.
absl::StatusOr<Answer> AskHost(const Profile& profile, const std::string& text);
Answer AskCommand(const Profile& profile, const Strings& argv);

}  // namespace spawnd::policy
