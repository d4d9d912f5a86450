#include "broker/sandboxes/guard/covers.h"

#include "absl/algorithm/container.h"
#include "base/paths.h"
#include "policy/plan/sameness.h"

namespace spawnd::broker {
namespace {

using policy::Mount;

bool TakesAway(const Mount& mount) {
  return mount.kind == Mount::Kind::kReadOnly || mount.kind == Mount::Kind::kHide;
}

// Wherever the plan shows their files, parents first. None undoes one of the plan's covers.
std::vector<Mount> Placed(const SharedCovers& covers, const policy::SpawnPlan& plan) {
  std::vector<Mount> placed;
  for (const Mount& bind : plan.mounts) {
    if (covers == nullptr || bind.kind != Mount::Kind::kBind || bind.brokers) continue;
    for (const Mount& wanted : covers->covers) {
      if (!IsWithin(wanted.target, bind.source)) continue;
      Mount cover = wanted;
      cover.target = Rebase(wanted.target, bind.source, bind.target);
      const bool hides = cover.kind == Mount::Kind::kHide;
      const auto overrules = [&](const Mount& mount) {
        if (!TakesAway(mount) || !IsWithin(cover.target, mount.target)) return false;
        // Only the skeleton of a hidden directory lies on a cover.
        if (mount.kind == Mount::Kind::kHide) return !cover.hides || cover.target != mount.target;
        return !hides;
      };
      if (BindUnder(plan, cover.target) == &bind && absl::c_none_of(plan.mounts, overrules)) {
        placed.push_back(std::move(cover));
      }
    }
  }
  absl::c_stable_sort(placed, [](const Mount& a, const Mount& b) { return a.target < b.target; });
  return placed;
}

}  // namespace

const Mount* BindUnder(const policy::SpawnPlan& plan, const std::string& target) {
  const auto found =
      std::find_if(plan.mounts.rbegin(), plan.mounts.rend(), [&](const Mount& mount) {
        return mount.kind < Mount::Kind::kPin && mount.kind != Mount::Kind::kDirectory &&
               IsWithin(target, mount.target);
      });
  return found != plan.mounts.rend() && found->kind == Mount::Kind::kBind ? &*found : nullptr;
}

void AddGuardCovers(const SharedCovers& covers, policy::SpawnPlan& plan) {
  absl::c_move(Placed(covers, plan), std::back_inserter(plan.mounts));
}

std::vector<Mount> LiveCovers(const SharedCovers& covers, const policy::SpawnPlan& plan) {
  std::vector<Mount> live = policy::CoversOf(plan);
  for (Mount& cover : Placed(covers, plan)) {
    // A skeleton takes the place of the empty directory, or each call would stack both again.
    if (cover.hides) std::erase_if(live, [&](const Mount& m) { return m.target == cover.target; });
    // Each new pin doubles the mounts below it, and a worker chooses how deep the others lie.
    const bool own_git = Basename(cover.target) == ".git" &&
                         absl::c_linear_search(plan.workspace.Tops(), Dirname(cover.target));
    if (cover.kind != Mount::Kind::kPin || own_git) {
      live.push_back(std::move(cover));
    }
  }
  for (Mount& cover : live) cover.if_needed = true;
  return live;
}

}  // namespace spawnd::broker
