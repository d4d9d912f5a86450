#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "client/cli/policy/report_html.h"
#include "policy/plan/ceiling/excesses.h"
#include "policy/review/findings.h"
#include "policy/review/reach.h"

namespace spawnd::cli {

// What the page of `policy report` shows. Its parts refer to each other by index.
struct ReportModel {
  // This many profiles are described, and this many groups have a row.
  static constexpr size_t kMaxListed = 500;

  // What a profile has of a secret, or a caller of a profile. The strongest comes last.
  enum Right : char { kNone, kRouteToUse, kUses, kRoute, kHolds, kSpawns, kGranted };
  struct Cell {
    Right right = kNone;
    bool possibly = false;
    bool operator<(const Cell& other) const {
      return std::pair(right, !possibly) < std::pair(other.right, !other.possibly);
    }
  };
  // A caller or a secret.
  struct Column {
    std::string name;
    std::string detail;
    std::vector<Cell> cells;            // For each profile.
    std::map<size_t, std::string> via;  // The first step of a listed profile's route.
  };
  struct Profile {
    const policy::Access* access = nullptr;
    const policy::Finding* worst = nullptr;  // Of those not accepted.
    size_t group = 0;
    std::set<std::string> hosts;
    std::vector<policy::Excess> excesses;  // Over the ceiling.
    std::map<size_t, Cell> own;            // By secret, which may be one with no column.
    std::set<size_t> routes;  // Where it gets on the way to a secret, other than by may_spawn.

    const std::string& name() const { return access->profile.name; }
  };

  std::vector<policy::Finding> findings;                // Ranked, with the accepted last.
  std::vector<Profile> profiles;                        // Those with the worst findings first.
  std::vector<std::vector<size_t>> groups;              // Of profiles with the same access.
  std::map<std::string, size_t> index;                  // Of profiles.
  std::map<std::string, std::vector<size_t>> matching;  // For the patterns of may_spawn.
  // Each column takes a walk over the policy, so a large one has fewer than these counts.
  std::vector<Column> callers;
  std::vector<Column> secrets;
  size_t caller_count = 0;
  size_t secret_count = 0;
};

ReportModel ModelOf(const policy::Review& review, const policy::Reach& reach);

// Callers, profiles, secrets and hosts as an SVG picture, with its legend.
Html Diagram(const ReportModel& model);

// A profile's name, which leads to its description if it has one.
Html LinkTo(const ReportModel& model, size_t profile);

// In report_bounds.cc: what each placeholder may be used for, what needs whose approval, and the
// ceiling with the profiles that exceed it.
Html RulesPart(const ReportModel& model);
Html ApprovalsPart(const policy::Review& review, const ReportModel& model);
Html CeilingPart(const policy::Review& review, const ReportModel& model);

}  // namespace spawnd::cli
