// spawnctl policy verify: runs a probe in a profile's sandbox, and compares what it finds with the
// plan.

#include "absl/algorithm/container.h"
#include "base/inside.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/doctor/scratch.h"
#include "client/cli/json.h"
#include "client/cli/policy/explain.h"
#include "client/cli/verify/claims.h"
#include "client/cli/verify/copy.h"
#include "client/cli/verify/drills.h"
#include "client/cli/verify/probe.h"
#include "policy/model/backends.h"
#include "policy/model/commands.h"
#include "policy/model/routes.h"
#include "policy/plan/network.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {
namespace {

using policy::SpawnPlan;

// A system broker's secrets lie where its callers cannot look. What they add to a plan is put back.
absl::StatusOr<SpawnPlan> PlanFor(const policy::Review& review, const policy::Access& access,
                                  const policy::Request& request) {
  if (!review.config().system) {
    absl::StatusOr<SpawnPlan> plan = review.Plan(access, request);
    if (ReasonOf(plan.status()) != reason::kSourceUnavailable.name) return plan;
  }
  policy::Access bare = access;
  bare.profile.env.files.clear();
  bare.profile.secrets.clear();
  // Except that with placeholders the system's authorities are replaced, as they are with these.
  for (const char* bundle : policy::kSystemBundles) {
    if (HasAuthorities(access.profile) && review.host().Resolve(bundle).is_file())
      bare.profile.network.ca_files = {bundle};
  }
  ASSIGN_OR_RETURN(SpawnPlan plan, review.Plan(bare, request));
  plan.access = access;
  plan.base_env.merge(NetworkVariables(access.profile));
  // It names git's credential helper. Only the variables' names are compared.
  if (HasPlaceholders(access.profile)) plan.base_env.try_emplace("GIT_CONFIG_PARAMETERS");
  if (HasSecretFiles(access.profile))
    plan.mounts.push_back({.kind = policy::Mount::Kind::kTmpfs, .target = kSecretFiles});
  if (HasAuthorities(access.profile) && !HasAuthorities(bare.profile)) {
    plan.mounts.push_back(policy::FileMount(kAuthorities, ""));
  }
  return plan;
}

absl::StatusOr<Observations> ObserveAlone(const GlobalOptions& options, const Command& command) {
  BrokerAccess own_broker;
  ASSIGN_OR_RETURN(const Client own, own_broker.ConnectToPrivate(options, /*builtin=*/false));
  return Observe(own, command);
}

int Print(const policy::Review& review, const Arguments& arguments, const std::string& broker,
          const std::vector<Comparison>& all) {
  Json checks = Json::array();
  Rows summary = {{"AREA", "CHECKS", "DIFFERENCES"}};
  Rows differences = {{"AREA", "WHAT", "CLAIMED", "FOUND"}};
  std::map<std::string, std::pair<int, int>> counts;
  for (const Comparison& one : all) {
    const bool same = one.claimed == one.found;
    checks.push_back({{"area", one.area},
                      {"subject", one.subject},
                      {"claimed", one.claimed},
                      {"found", one.found},
                      {"same", same}});
    ++counts[one.area].first;
    counts[one.area].second += same ? 0 : 1;
    if (!same) differences.push_back({one.area, one.subject, one.claimed, one.found});
  }
  for (const auto& [area, count] : counts) {
    summary.push_back({area, absl::StrCat(count.first), absl::StrCat(count.second)});
  }
  const size_t count = differences.size() - 1;
  std::string text = absl::StrCat(
      Paint(Tone::kBold, "Profile " + arguments.operand), " of ", Printable(review.path()), "\n",
      Indented(broker == "running"   ? "through the running broker"
               : broker == "private" ? "through a private broker"
                                     : "through a private broker, on a copy of the profile that "
                                       "allows any command unasked and has made-up secrets",
               2),
      "\n", Table(summary, [&summary](size_t row, size_t column) {
        return column < 2 ? Tone::kPlain : summary[row][2] == "0" ? Tone::kGood : Tone::kBad;
      }));
  if (count > 0) {
    text += "\n" + Table(differences, [](size_t, size_t column) {
              return column == 3 ? Tone::kBad : Tone::kPlain;
            });
  }
  absl::StrAppend(&text, SkippedText(review), "\n",
                  count == 0 ? Paint(Tone::kGood, "The sandbox is as claimed.")
                             : Paint(Tone::kBad, absl::StrCat(count, count == 1 ? " difference."
                                                                                : " differences.")),
                  "\n");
  const int code = arguments.global.json ? ReportJson({{"policy_path", review.path()},
                                                       {"profile", arguments.operand},
                                                       {"broker", broker},
                                                       {"difference_count", count},
                                                       {"checks", checks},
                                                       {"skipped", review.skipped()}})
                                         : Report(text);
  return code == 0 && count > 0 ? kExitFindings : code;
}

// The policy that the running broker loaded, as its file is now.
absl::StatusOr<std::unique_ptr<policy::Review>> ReviewOf(const Client& client,
                                                         Arguments arguments) {
  ASSIGN_OR_RETURN(const v1::ListResponse list, client.List());
  const v1::BrokerStatus& status = list.broker();
  if (status.policy_path().empty()) {
    return absl::FailedPreconditionError("the broker names no policy file. Give one in --policy.");
  }
  arguments.review.system = status.system();
  arguments.global.state_dir = status.state_dir();
  return LoadReview(arguments, status.policy_path());
}

// Empty if the broker will not say. It then refuses the probe too.
v1::Profile LoadedProfile(const Client& client, const std::string& name) {
  const auto described = client.Describe(name);
  return described.ok() && !described->profiles().empty() ? described->profiles(0) : v1::Profile();
}

absl::StatusOr<int> Verify(const Arguments& arguments, doctor::Scratch& scratch) {
  const ReviewFlags& flags = arguments.review;
  if (flags.offline || !flags.user.empty() || flags.groups || !flags.home.empty()) {
    return absl::InvalidArgumentError(
        "verify starts a real sandbox, as you. Leave out --offline, --as, --groups and --home.");
  }
  absl::StatusOr<Client> client = absl::NotFoundError("");
  if (arguments.global.policy.empty()) client = ConnectToRunning(arguments.global);
  if (!absl::IsNotFound(client.status())) RETURN_IF_ERROR(client.status());
  ASSIGN_OR_RETURN(const auto review,
                   client.ok() ? ReviewOf(*client, arguments) : LoadReview(arguments));
  if (review->config().system && !client.ok()) {
    return absl::FailedPreconditionError(
        "a system policy needs its broker. Start that, and leave out --policy.");
  }
  const bool differs = BrokerDiffers(arguments, *review);
  if (differs && !arguments.global.json) Report(BrokerDiffersText());
  ASSIGN_OR_RETURN(const policy::Access* access, review->Find(arguments.operand));
  ASSIGN_OR_RETURN(const policy::Request request, RequestFor(arguments, *review, *access));
  ASSIGN_OR_RETURN(SpawnPlan plan, PlanFor(*review, *access, request));

  ASSIGN_OR_RETURN(const auto listener, ListenOnLoopback());
  const bool remote = policy::BackendOf(access->profile).remote;
  // No approver is to be asked, by the file or by what a running broker has loaded.
  const v1::Profile loaded =
      client.ok() ? LoadedProfile(*client, arguments.operand) : v1::Profile();
  const bool asks = access->profile.ask || loaded.ask();
  const bool tries_proxy = access->profile.network.ask.empty() && loaded.network().ask().empty();
  Command command = {.profile = arguments.operand,
                     .argv = ProbeArgv(remote ? 0 : listener.second, tries_proxy),
                     .cwd = request.cwd,
                     .workspace = request.workspace,
                     .no_workspace = request.no_workspace,
                     .timeout = absl::Minutes(2),
                     .labels = {{"spawnctl", "policy verify"}}};
  absl::c_copy(WhatToProbe(*review, plan), std::back_inserter(command.argv));
  for (const auto& [name, secret] : access->profile.secrets) {
    if (secret.from_caller) command.env[name] = "made-up-for-the-probe";
  }
  const bool restricted = !CheckCommand(access->profile, command.argv).ok();

  // A running broker is asked even then, and should refuse.
  std::string broker = "running";
  absl::StatusOr<Observations> seen = absl::UnknownError("");
  if (client.ok() && !asks) seen = Observe(*client, command);
  const bool refused = RefusalReason(seen.status()) == reason::kCommandNotAllowed.name;
  std::vector<Comparison> all;
  if (client.ok() || differs) {
    constexpr char kCurrent[] = "the file as it is";
    all.push_back({"policy", "what the broker has loaded", kCurrent,
                   differs ? "an earlier version" : kCurrent});
  }
  if (client.ok() && asks) {
    const auto word = [](bool ask) { return ask ? "needed" : "not needed"; };
    all.push_back({"approvals", "for each spawn", word(access->profile.ask), word(loaded.ask())});
  } else if (client.ok() && restricted) {
    all.push_back({"commands", "the probe's shell", "refused", refused ? "refused" : "allowed"});
  }
  if (!client.ok() && !restricted && !asks) {
    broker = "private";
    seen =
        ObserveAlone({.policy = review->path(), .state_dir = arguments.global.state_dir}, command);
  }
  // The copy has no real credential, and its state directory no records.
  const bool shared = RefusalReason(seen.status()) == reason::kWorkspaceShared.name;
  if (shared || asks || (restricted && (refused || !client.ok()))) {
    broker = "copy";
    if (access->profile.run_as) {
      review->Skip("run_as: a private broker runs the copy as you");
      policy::Access own = *access;
      own.worker = own.requester;
      ASSIGN_OR_RETURN(plan, PlanFor(*review, own, request));
    }
    ASSIGN_OR_RETURN(const std::string copy, WriteOpenCopy(*review, plan, scratch.directory()));
    if (asks) {
      review->Skip("the profile's own sandbox: each spawn needs approval");
    } else if (client.ok()) {
      review->Skip("the running broker's own sandbox: it refuses the probe");
    }
    if (shared) review->Skip("the profile itself: it does not share this project with its writers");
    // In the real log, the copy would pass for a policy that is in force.
    seen = ObserveAlone({.policy = copy, .state_dir = scratch.directory() + "/state"}, command);
  }
  RETURN_IF_ERROR(seen.status());
  if (AsksAnything(access->profile)) review->Skip("who may approve: no approver is asked");
  absl::c_move(Compare(*review, plan, *seen, listener.second, tries_proxy),
               std::back_inserter(all));
  absl::c_move(RunDrills(*review, access->profile, scratch.directory()), std::back_inserter(all));
  return Print(*review, arguments, broker, all);
}

}  // namespace

int PolicyVerifyCommand(const Arguments& arguments) {
  static auto* const scratch = new doctor::Scratch;
  if (const absl::Status opened = scratch->Open(); !opened.ok()) return CouldNotRun(opened);
  const absl::StatusOr<int> code = Verify(arguments, *scratch);
  const absl::Status closed = scratch->Close();
  if (!code.ok()) return CouldNotRun(code.status());
  return closed.ok() ? *code : CouldNotRun(closed);
}

}  // namespace spawnd::cli
