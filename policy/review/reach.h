#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "policy/review/holdings.h"
#include "policy/review/review.h"

namespace spawnd::policy {

// One way from a profile to what another has.
struct Step {
  enum class Kind {
    kSpawn,      // may_spawn.
    kPath,       // It can write what the other has in env.path.
    kGrant,      // It can write what the other is granted, or what that one has copied in.
    kWorkspace,  // It can write where the other may work, and the broker lets them share.
    kAccount,    // They log in to one remote account.
    kSocket,     // It can connect to a socket or port on which the other may listen.
    kCaller,     // It logs in to this machine, as a user who may use the other.
    kOwner,      // The same, as one who can read every source.
  };

  Kind kind;
  std::string from;
  std::string to;
  std::string key;     // Of `from`, for Review::PlaceOf().
  std::string detail;  // The pattern, path or account.
  // It can have `to` run anything. If not, it can only ask for those of its `commands`.
  bool controls = true;
  // Of kWorkspace: the key that lets the two share a project, or "" if they need none.
  const char* because = "";
  // It takes something that the policy does not show, such as a server that listens.
  bool possibly = false;
  bool across = false;  // The two run for different callers of a system broker.
  // If it starts a profile that has `ask`: who must approve that, for a person.
  std::string approvers;

  // Such as: "a" may spawn "b".
  std::string ToString() const;
};

// Who can get to whose credentials. Building it and each question take time in proportion to the
// policy's size.
class Reach {
 public:
  // `review` outlives this. Unless its broker `guards_projects`, any two profiles may share one.
  explicit Reach(const Review& review, bool guards_projects = true);

  const std::vector<Holding>& HoldingsOf(const std::string& profile) const;

  // For each profile that leads to one of `targets` and is not one: the first step of a shortest
  // route. With `controlling`, only over steps that control. With `possibly`, over such steps too,
  // but through a socket only to a target. Unless `approved`, over none that needs approval.
  std::map<std::string, Step> RoutesTo(const Strings& targets, bool controlling,
                                       bool possibly = false, bool approved = true) const;

  // The steps of the kind kOwner, which are in no route above. They have no `to`.
  const std::vector<Step>& OwnerLogins() const;
  // Every login to this machine, as a step of that kind.
  const std::vector<std::pair<Login, Step>>& LocalLogins() const;

  // Whether any profile has `ask`.
  bool any_asks() const;

  // A step by which a relative in may_spawn writes this profile's workspace, and lacks its
  // credentials.
  std::optional<Step> WriterOf(const std::string& profile) const;

  bool guards_projects() const { return guards_projects_; }

  // A direct step to a profile that has a credential which the first has not.
  struct Exposure {
    Step step;
    const Holding* holding;
  };
  // One example for each profile, key and kind of step; one that controls, if there is one. None
  // leads to a profile that is `idle`, and each `counts`.
  std::vector<Exposure> Exposures(const std::set<std::string>& idle,
                                  absl::FunctionRef<bool(const Step&)> counts) const;

  // The profiles that a pattern of may_spawn or [[callers]] names.
  Strings Matching(const std::string& pattern) const;

 private:
  class Graph;

  std::shared_ptr<const Graph> graph_;
  bool guards_projects_;
};

}  // namespace spawnd::policy
