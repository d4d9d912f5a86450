// spawnctl policy explain: what is in force for a profile, and where it was written.

#include "client/cli/policy/explain.h"

#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "policy/model/credentials.h"
#include "policy/plan/backends/backend.h"
#include "policy/plan/state/sharing.h"
#include "policy/review/questions.h"
#include "policy/review/routes/approvals.h"
#include "policy/review/settings.h"
#include "policy/review/uses.h"

namespace spawnd::cli {
namespace {

using policy::Mount;
using policy::SpawnPlan;
using policy::Strings;
using Origin = std::optional<policy::Origins::Place>;

const char* KindName(Mount::Kind kind) {
  constexpr const char* kNames[] = {"bind",      "kept",      "tmpfs",    "proc", "dev",
                                    "directory", "symlink",   "file",     "pin",  "read_only",
                                    "hide",      "link_over", "bind_over"};
  return kNames[static_cast<int>(kind)];
}

Json ToJson(const Origin& origin) {
  if (!origin) return nullptr;
  return {{"file", origin->file}, {"line", origin->line}, {"profile", origin->profile}};
}

// Gathers the text and the JSON together, so that they say the same.
class Explanation {
 public:
  // `granted` says whether the caller may use the profile, and the ceiling allows it.
  Explanation(const policy::Review& review, const policy::Access& access, policy::Request request,
              const absl::Status& granted)
      : review_(review),
        access_(access),
        profile_(access.profile),
        request_(std::move(request)),
        plan_(review.Plan(access, request_)),
        refusal_(granted.ok() ? plan_.status() : granted) {
    if (ReasonOf(plan_.status()) == reason::kSourceUnavailable.name) {
      plan_ = review.ImaginedPlan(access, request_);
      if (plan_.ok()) review.Skip("this machine's files: all that the policy names is imagined");
    }
    runs_ = granted.ok() && plan_.ok();
    json_ = {{"policy_path", review.path()}, {"profile", profile_.name}, {"refusal", nullptr}};
    text_ = absl::StrCat(Paint(Tone::kBold, "Profile " + profile_.name), " of ",
                         Printable(review.path()), "\n");
    if (refusal_.ok()) return;
    json_["refusal"] = {{"reason", ReasonOf(refusal_)},
                        {"message", std::string(refusal_.message())}};
    Section("A spawn would be refused", Indented(refusal_.message(), 2), Tone::kBad);
  }

  void AddEverything() {
    AddSettings();
    AddUsers();
    AddSharers();
    AddApprovals();
    json_["plan"] = nullptr;
    if (plan_.ok()) AddPlan(*plan_);
  }

  // Returns whether all is allowed.
  absl::StatusOr<bool> AddAnswers(const PolicyFlags& flags) {
    const policy::Answer refused = {false, "a spawn would be refused", ""};
    if (flags.variable) {
      ASSIGN_OR_RETURN(const policy::Answer answer,
                       AskVariable(review_, plan_.value_or(SpawnPlan{access_}), *flags.variable));
      Add("variable", *flags.variable, runs_ ? answer : refused);
    }
    if (flags.path) {
      if (flags.path->empty()) return absl::InvalidArgumentError("--path is empty. Name a path.");
      ASSIGN_OR_RETURN(const std::string path,
                       AbsolutePath(policy::ExpandHome(*flags.path, access_.worker.home)));
      const bool named = !request_.cwd.empty() || !request_.workspace.empty();
      Add("path", path, runs_ ? AskPath(review_, *plan_, path, named) : refused);
    }
    if (flags.host) {
      ASSIGN_OR_RETURN(const policy::Answer answer, AskHost(profile_, *flags.host));
      Add("host", *flags.host, runs_ ? answer : refused);
    }
    if (flags.request) {
      ASSIGN_OR_RETURN(const policy::Answer answer, AskRequest(profile_, *flags.request));
      Add("request", policy::BlankTokens(*flags.request), runs_ ? answer : refused);
    }
    if (!flags.command.empty()) {
      Add("command", absl::StrJoin(policy::WithoutTokens(flags.command), " "),
          runs_ ? AskCommand(profile_, flags.command) : refused);
    }
    return all_allowed_;
  }

  int Print(bool json, bool broker_differs) {
    json_["broker_differs"] = broker_differs;
    if (broker_differs) text_.insert(0, BrokerDiffersText());
    json_["skipped"] = review_.skipped();
    return json ? ReportJson(json_) : Report(text_ + SkippedText(review_));
  }

 private:
  void Section(const char* title, const std::string& body, Tone tone = Tone::kBold) {
    absl::StrAppend(&text_, "\n", Paint(tone, title), "\n", body);
  }

  std::string From(const Origin& origin) const {
    return origin ? absl::StrCat(Where(review_, *origin), " (", origin->profile, ")") : "default";
  }

  void Add(const char* question, const std::string& subject, policy::Answer answer) {
    if (answer.allowed && profile_.ask) {
      answer.asks = true;
      answer.why += "; each spawn needs approval";
    }
    const std::string approvers = answer.asks ? ApproversOf(review_, profile_) : "";
    const Origin origin = answer.key.empty() ? Origin() : profile_.origins.Find(answer.key);
    all_allowed_ &= answer.allowed;
    json_["answers"].push_back({{"question", question},
                                {"subject", subject},
                                {"allowed", answer.allowed},
                                {"approval_by", answer.asks ? Json(ToUtf8(approvers)) : Json()},
                                {"why", answer.why},
                                {"key", answer.key.empty() ? Json() : Json(answer.key)},
                                {"origin", ToJson(origin)}});
    absl::StrAppend(&text_, "\n", question, " ", Printable(subject), ": ",
                    answer.asks ? Paint(Tone::kWarn, Printable(policy::OnlyWithApproval(approvers)))
                    : answer.allowed ? Paint(Tone::kGood, "allowed")
                                     : Paint(Tone::kBad, "not allowed"),
                    "\n", Indented(answer.why, 2));
    if (!answer.key.empty()) text_ += Indented(absl::StrCat(answer.key, ", ", From(origin)), 2);
  }

  void AddSettings() {
    Rows rows = {{"KEY", "FROM", "VALUE"}};
    for (const policy::Setting& setting : SettingsOf(access_)) {
      json_["settings"].push_back({{"key", setting.Name()},
                                   {"value", Json::parse(setting.json, nullptr, false)},
                                   {"origin", ToJson(setting.origin)}});
      rows.push_back({setting.Name(), From(setting.origin),
                      setting.toml.empty() ? setting.if_unset : setting.toml});
    }
    text_ += "\n" + Table(rows, [&rows](size_t row, size_t) {
               return rows[row][1] == "default" ? Tone::kDim : Tone::kPlain;
             });
  }

  void AddUsers() {
    Rows rows;
    Json& users = json_["used_by"] = Json::array();
    const auto add = [&](const char* kind, const std::string& name, const Origin& origin) {
      users.push_back({{"kind", kind}, {"name", name}, {"origin", ToJson(origin)}});
      rows.push_back(
          {absl::StrCat("  ", kind, " ", name), origin ? Where(review_, *origin) : "default"});
    };
    const policy::Policy& loaded = review_.policy();
    if (!loaded.callers && !review_.config().system) add("owner", review_.config().owner.name, {});
    for (const auto& rule : loaded.callers.value_or(std::vector<policy::CallerRule>())) {
      if (!AnyGlobMatches(rule.profiles, profile_.name)) continue;
      const policy::Origins::Place place = {"", review_.path(), rule.line};
      for (const std::string& name : rule.user_names) add("user", name, place);
      for (const std::string& name : rule.group_names) add("group", name, place);
    }
    for (const auto& [name, other] : loaded.profiles) {
      if (AnyGlobMatches(other.may_spawn, profile_.name)) {
        add("profile", name, other.origins.Find("may_spawn"));
      }
    }
    Section("Who may use it", rows.empty() ? "  nobody\n" : Table(rows));
  }

  void AddApprovals() {
    json_["approvals"] = nullptr;
    const Strings questions = QuestionsOf(profile_);
    if (questions.empty()) return;
    const std::string approvers = ApproversOf(review_, profile_);
    json_["approvals"] = {{"for", questions}, {"approval_by", ToUtf8(approvers)}};
    std::string body;
    for (const std::string& question : questions) body += Indented(question, 2);
    Section(("Only with approval, by " + Printable(approvers)).c_str(), body);
  }

  // The profiles from which SpawnedFrom() reaches this one.
  std::set<std::string> Spawners() const {
    std::set<std::string> found;
    for (Strings children = {profile_.name}; !children.empty();) {
      const std::string child = children.back();
      children.pop_back();
      for (const auto& [name, other] : review_.policy().profiles) {
        if (AnyGlobMatches(other.may_spawn, child) && found.insert(name).second &&
            WritesProjects(other))
          children.push_back(name);
      }
    }
    return found;
  }

  void AddSharers() {
    Rows rows;
    Json& sharers = json_["accepts_writes_of"] = Json::array();
    if (profile_.workspace.roots.empty()) return;
    std::set<std::string> related = SpawnedFrom(review_.policy(), profile_);
    related.merge(Spawners());
    for (const auto& [name, other] : review_.policy().profiles) {
      const bool listed = AnyGlobMatches(profile_.workspace.shared_with, name);
      if (name == profile_.name || !(listed || related.contains(name))) continue;
      const char* key = listed ? "workspace.shared_with" : "may_spawn";
      sharers.push_back({{"profile", name}, {"key", key}});
      rows.push_back({"  profile " + name, key});
    }
    if (!rows.empty()) Section("Whose writes it accepts in its projects", Table(rows));
  }

  void AddPlan(const SpawnPlan& plan) {
    Strings bits;
    if ((plan.forbidden_mode_bits & S_ISUID) != 0) bits.emplace_back("setuid");
    if ((plan.forbidden_mode_bits & S_ISGID) != 0) bits.emplace_back("setgid");
    const Strings guarantees = Guarantees(profile_);
    const std::string workspace = plan.workspace.path();
    Json json = {{"user", plan.access.worker.name},
                 {"workspace", workspace.empty() ? Json() : Json(workspace)},
                 {"cwd", plan.cwd},
                 {"guarantees", guarantees},
                 {"forbidden_mode_bits", bits},
                 {"base_variables", plan.base_env},
                 {"mounts", Json::array()}};
    Section("A worker",
            Table({{"  user", plan.access.worker.name},
                   {"  workspace", workspace.empty() ? "none" : workspace},
                   {"  starts in", plan.cwd},
                   {"  guarantees", absl::StrJoin(guarantees, ", ")},
                   {"  forbidden bits", bits.empty() ? "none" : absl::StrJoin(bits, ", ")}}));
    Rows rows;
    for (const auto& [name, value] : plan.base_env) rows.push_back({"  " + name, value});
    Section("Base variables", Table(rows));
    rows = {{"MOUNT", "KIND", "ACCESS", "SOURCE"}};
    for (const Mount& mount : plan.mounts) {
      const bool writable = IsWritable(plan, mount.target) && mount.kind != Mount::Kind::kProc;
      json["mounts"].push_back({{"target", mount.target},
                                {"kind", KindName(mount.kind)},
                                {"writable", writable},
                                {"source", mount.source.empty() ? Json() : Json(mount.source)}});
      const bool own = mount.kind >= Mount::Kind::kProc && mount.kind <= Mount::Kind::kSymlink;
      rows.push_back({mount.target, KindName(mount.kind),
                      own        ? "-"
                      : writable ? "writable"
                                 : "read-only",
                      mount.source == mount.target ? "the same" : mount.source});
    }
    if (!plan.mounts.empty()) {
      text_ += "\n" + Table(rows, [&rows](size_t row, size_t column) {
                 return column == 2 && rows[row][2] == "writable" ? Tone::kWarn : Tone::kPlain;
               });
    }
    json_["plan"] = std::move(json);
  }

  const policy::Review& review_;
  const policy::Access& access_;
  const policy::Profile& profile_;
  const policy::Request request_;
  absl::StatusOr<SpawnPlan> plan_;
  const absl::Status refusal_;
  bool runs_ = false;
  bool all_allowed_ = true;
  Json json_;
  std::string text_;
};

absl::StatusOr<int> Explain(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto review, LoadReview(arguments));
  ASSIGN_OR_RETURN(const policy::Access* access, review->Find(arguments.operand));
  ASSIGN_OR_RETURN(policy::Request request, RequestFor(arguments, *review, *access));
  // With no user named, the reviewer need not be among those who may use it.
  const std::string& user = arguments.review.user;
  const absl::Status granted =
      user.empty() ||
              MayUse(review->policy(), review->caller(), arguments.operand, review->config())
          ? review->CheckCeiling(*access)
          : Refuse(reason::kUnknownProfile, "[[callers]] does not grant it to ", Quoted(user),
                   ". Add that user or a group there, or leave out --as.");
  Explanation explanation(*review, *access, std::move(request), granted);
  const PolicyFlags& flags = arguments.policy;
  if (!flags.variable && !flags.path && !flags.host && !flags.request && flags.command.empty()) {
    explanation.AddEverything();
  }
  ASSIGN_OR_RETURN(const bool allowed, explanation.AddAnswers(flags));
  const int code = explanation.Print(arguments.global.json, BrokerDiffers(arguments, *review));
  return code == 0 && !allowed ? kExitFindings : code;
}

}  // namespace

absl::StatusOr<policy::Request> RequestFor(const Arguments& arguments, const policy::Review& review,
                                           const policy::Access& access) {
  policy::Request request = {.caller_cwd = NormalizePath(AbsolutePath(".").value_or("/"))};
  if (!arguments.policy.cwd.empty()) {
    ASSIGN_OR_RETURN(request.cwd, AbsolutePath(arguments.policy.cwd));
  }
  if (!arguments.policy.workspace.empty()) {
    ASSIGN_OR_RETURN(request.workspace, AbsolutePath(arguments.policy.workspace));
  }
  return WithUsableWorkspace(review, access, std::move(request));
}

int PolicyExplainCommand(const Arguments& arguments) {
  const absl::StatusOr<int> code = Explain(arguments);
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace spawnd::cli
