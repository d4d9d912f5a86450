// spawnctl policy who-can.

#include "policy/review/who_can.h"

#include "absl/strings/str_join.h"
#include "audit/reader/policies.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/audit/places.h"
#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "client/cli/policy/common.h"
#include "policy/review/routes/approvals.h"
#include "policy/review/uses.h"

namespace spawnd::cli {
namespace {

using policy::Review;
using policy::Route;

// One policy, and when the log says that it was loaded.
struct Version {
  std::unique_ptr<Review> review;
  std::map<std::string, std::string> loaded;
  bool guards_projects = true;
};

bool AsksOfThePast(const Arguments& arguments) {
  return arguments.policy.at || arguments.audit.since || arguments.audit.until;
}

absl::StatusOr<std::vector<Version>> PastVersions(const Arguments& arguments) {
  if (!arguments.global.policy.empty()) {
    return absl::InvalidArgumentError(
        "--at, --since and --until take the policy from the audit log. Leave out --policy.");
  }
  const auto& at = arguments.policy.at;
  const auto& first = at ? at : arguments.audit.since;
  const auto& last = arguments.audit.until;
  ASSIGN_OR_RETURN(const absl::Time since, first ? audit::ParseTime(*first) : absl::InfinitePast());
  ASSIGN_OR_RETURN(const absl::Time until,
                   last ? audit::ParseTime(*last) : (at ? since : absl::InfiniteFuture()));
  if (since > until) return absl::InvalidArgumentError("--since is after --until. Swap them.");
  ASSIGN_OR_RETURN(const policy::Strings directories, AuditDirectories(arguments));
  ASSIGN_OR_RETURN(const auto archived, audit::PoliciesBetween(directories, since, until));
  std::vector<Version> versions;
  for (const audit::ArchivedPolicy& one : archived) {
    const std::string& path = one.files.front().path;
    ASSIGN_OR_RETURN(policy::ReviewOptions options, ReviewOptionsFor(arguments, path));
    // Today's files say nothing of that day's.
    options.offline = true;
    options.system = one.system;
    options.files = &one.files;
    if (!one.system) {
      options.user = one.owner;
      options.home = one.home;
    }
    ASSIGN_OR_RETURN(versions.emplace_back().review, Review::Load(path, options));
    versions.back().guards_projects = one.guards_projects;
    versions.back().loaded = {
        {"host", one.host},
        {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", one.load_time, absl::UTCTimeZone())}};
  }
  return versions;
}

absl::StatusOr<std::vector<Version>> Versions(const Arguments& arguments) {
  if (arguments.operand.empty()) {
    return absl::InvalidArgumentError(
        "the secret is empty. Give its id, name, path or fingerprint.");
  }
  if (AsksOfThePast(arguments)) return PastVersions(arguments);
  if (!arguments.audit.directories.empty()) {
    return absl::InvalidArgumentError(
        "--dir is for the audit log. Add --at, --since or --until, or use --policy.");
  }
  std::vector<Version> versions(1);
  ASSIGN_OR_RETURN(versions[0].review, LoadReview(arguments));
  return versions;
}

// As the shell means it if there is such a file, else as the policy would.
std::string AsPath(const Review& review, const std::string& secret) {
  const std::string& home = review.profiles().empty()
                                ? review.config().owner.home
                                : review.profiles().begin()->second.requester.home;
  const std::string path = policy::ExpandHome(secret, home);
  std::string here = AbsolutePath(path).value_or(path);
  if (!review.offline() && review.host().Resolve(here).is_file()) return here;
  return NormalizePath(JoinPath(Dirname(review.path()), path));
}

std::string PlaceOf(const Review& review, const std::string& profile, const std::string& key) {
  return Where(review, review.PlaceOf(review.profiles().at(profile).profile, key));
}

std::string Ending(const Route& route) {
  if (route.holding == nullptr) return "and on, as for " + Quoted(route.steps.back().to);
  const policy::Holding& held = *route.holding;
  const bool placeholder = held.kind == policy::Holding::Kind::kPlaceholder;
  return absl::StrCat(Quoted(route.holder),
                      held.has_value() ? " gets "
                      : placeholder    ? " gets a placeholder for "
                                       : " may use ",
                      held.ToString());
}

// What the profile at the route's end can do with a placeholder. Empty for any other holding.
policy::Strings Uses(const Review& review, const Route& route) {
  if (route.holding == nullptr || route.holding->kind != policy::Holding::Kind::kPlaceholder)
    return {};
  return UsesOf(review.profiles().at(route.holder).profile.secrets.at(route.holding->name));
}

// The same for what it may ask to do.
policy::Strings AskedUses(const Review& review, const Route& route) {
  if (route.holding == nullptr || route.holding->kind != policy::Holding::Kind::kPlaceholder)
    return {};
  return AskedUsesOf(review.profiles().at(route.holder).profile.secrets.at(route.holding->name));
}

std::string HoldersApprovers(const Review& review, const Route& route) {
  return ApproversOf(review, review.profiles().at(route.holder).profile);
}

// The files through which a caller gets the value from fixed commands, or "".
std::string SteeredBy(const Review& review, const Route& route) {
  if (route.through.empty() || !route.has_value) return "";
  const policy::Access& access = review.profiles().at(route.through);
  if (RunsAnything(access.profile)) return "";
  const std::string files = CallersFiles(review, access);
  const std::string& home = access.requester.home;
  return !home.empty() && IsWithin(files, home) ? Rebase(files, home, "~") : files;
}

Json ToJson(const Review& review, const std::vector<Route>& routes, const char* kind) {
  constexpr const char* kKinds[] = {"may_spawn", "path",   "grant", "workspace",
                                    "account",   "socket", "host",  "host"};
  Json list = Json::array();
  for (const Route& route : routes) {
    Json entry = {{kind, route.who},
                  {"access", route.has_value ? "value" : "use"},
                  {"possibly", route.possibly},
                  {"route", Json::array()}};
    if (!route.through.empty()) entry["profile"] = route.through;
    if (!route.approvers.empty()) entry["approval_by"] = ToUtf8(route.approvers);
    if (!route.without_approval.empty()) entry["without_approval"] = route.without_approval;
    for (const policy::Step& step : route.steps) {
      entry["route"].push_back({{"from", step.from},
                                {"to", step.to},
                                {"by", kKinds[static_cast<int>(step.kind)]},
                                {"detail", ToUtf8(step.detail)},
                                {"place", ToUtf8(PlaceOf(review, step.from, step.key))}});
    }
    if (const policy::Holding* held = route.holding) {
      entry["holder"] = {{"profile", route.holder},
                         {"name", held->name},
                         {"id", ToUtf8(held->id)},
                         {"place", ToUtf8(PlaceOf(review, route.holder, held->key))}};
      if (const policy::Strings uses = Uses(review, route); !uses.empty()) entry["uses"] = uses;
      if (const policy::Strings uses = AskedUses(review, route); !uses.empty()) {
        entry["uses_with_approval"] = {{"uses", uses},
                                       {"approval_by", ToUtf8(HoldersApprovers(review, route))}};
      }
    }
    list.push_back(std::move(entry));
  }
  return list;
}

std::string ToText(const Review& review, const std::vector<Route>& routes, const char* heading) {
  Rows rows = {{heading, "ACCESS", "ROUTE"}};
  std::vector<Tone> tones = {Tone::kPlain};
  for (const Route& route : routes) {
    policy::Strings lines;
    if (!route.through.empty()) lines.push_back("may use profile " + Quoted(route.through));
    for (const policy::Step& step : route.steps) {
      lines.push_back(
          absl::StrCat(step.ToString(), " (", PlaceOf(review, step.from, step.key), ")"));
    }
    lines.push_back(Ending(route));
    if (route.holding != nullptr) {
      absl::StrAppend(&lines.back(), " (", PlaceOf(review, route.holder, route.holding->key), ")");
    }
    if (const std::string files = SteeredBy(review, route); !files.empty())
      lines.insert(lines.begin() + 1, "  and writes " + files + ", which its commands may load");
    for (const std::string& use : Uses(review, route)) lines.push_back("  for " + use);
    for (const std::string& use : AskedUses(review, route)) {
      lines.push_back(absl::StrCat("  for ", use, ", ",
                                   policy::OnlyWithApproval(HoldersApprovers(review, route))));
    }
    if (!route.approvers.empty()) {
      lines.push_back(policy::OnlyWithApproval(route.approvers));
      if (!route.without_approval.empty())
        lines.back() += "; without it: " + route.without_approval;
    }
    const size_t first = rows.size();
    for (std::string& line : lines) rows.push_back({"", "", std::move(line)});
    rows[first][0] = route.who;
    rows[first][1] = absl::StrCat(route.possibly ? "possibly " : "",
                                  route.has_value ? "holds the value" : "can only use it",
                                  route.approvers.empty() ? "" : ", if approved");
    tones.resize(rows.size(), route.has_value ? Tone::kBad : Tone::kWarn);
  }
  return Table(rows, [&tones](size_t row, size_t column) {
    return column == 1 ? tones[row] : Tone::kPlain;
  });
}

std::string ToText(const Version& version, const policy::WhoCan& found, const std::string& secret) {
  const Review& review = *version.review;
  std::string text;
  if (!version.loaded.empty()) {
    text = Paint(Tone::kBold, absl::StrCat(review.path(), " on ", version.loaded.at("host"),
                                           ", as loaded at ", version.loaded.at("time"))) +
           "\n";
  }
  if (found.profiles.empty()) {
    absl::StrAppend(&text, "No profile has a secret with the id, name, source or fingerprint ",
                    Quoted(secret), ".\n");
  } else {
    absl::StrAppend(&text, ToText(review, found.profiles, "PROFILE"), "\n",
                    found.callers.empty() ? "No caller is granted any of these.\n"
                                          : ToText(review, found.callers, "CALLER"));
  }
  return text + SkippedText(review);
}

}  // namespace

int PolicyWhoCanCommand(const Arguments& arguments) {
  const absl::StatusOr<std::vector<Version>> versions = Versions(arguments);
  if (!versions.ok()) return CouldNotRun(versions.status());
  const std::string& secret = arguments.operand;
  Json answers = Json::array();
  policy::Strings texts;
  for (const Version& version : *versions) {
    const Review& review = *version.review;
    const policy::Reach reach(review, version.guards_projects);
    const std::string path = AsPath(review, secret);
    // With a caller named, "~" is that one's home alone.
    const bool one_home = review.config().system && secret.starts_with('~') &&
                          !(arguments.review.user.empty() && arguments.review.home.empty());
    const policy::WhoCan found = policy::FindWhoCan(review, reach, one_home ? path : secret, path);
    const bool differs = !AsksOfThePast(arguments) && BrokerDiffers(arguments, review);
    if (!arguments.global.json) {
      texts.push_back((differs ? BrokerDiffersText() : "") + ToText(version, found, secret));
      continue;
    }
    answers.push_back({{"policy_path", ToUtf8(review.path())},
                       {"policy_hash", review.policy().hash},
                       {"broker_differs", differs},
                       {"profiles", ToJson(review, found.profiles, "profile")},
                       {"callers", ToJson(review, found.callers, "caller")},
                       {"skipped", review.skipped()}});
    if (!version.loaded.empty()) answers.back()["loaded"] = version.loaded;
  }
  return arguments.global.json ? ReportJson({{"secret", ToUtf8(secret)}, {"policies", answers}})
                               : Report(absl::StrJoin(texts, "\n"));
}

}  // namespace spawnd::cli
