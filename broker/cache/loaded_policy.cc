#include "broker/cache/loaded_policy.h"

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/secrets/impersonation.h"
#include "broker/secrets/sources.h"
#include "policy/model/load/load.h"
#include "policy/plan/narrow/restriction.h"
#include "policy/plan/revocation.h"
#include "policy/plan/state/sharing.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {
namespace {

// Tells a sandbox's callers what a reload keeps from it.
void Withhold(const char* capability, const char* what, const absl::Status& why,
              const GateContext& context) {
  v1::Denied denied;
  denied.set_capability(capability);
  denied.set_reason(ReasonOf(why));
  denied.set_message(ToUtf8(context.secrets->Blank(
      absl::StrCat(what, " are withheld: ", why.message(), " Then reload again."))));
  context.deny(denied, {});
}

// Credentials that a running sandbox gains meet the test that a new spawn's do. If they fail it,
// this withholds each one in `live` that has grown.
void AdmitGains(const policy::Policy& policy, policy::Profile& live, GateContext& context) {
  const policy::SpawnPlan& latest = *context.record.plan;
  const policy::Strings had = policy::CredentialsOf(latest.access.profile);
  const auto grown = [&](policy::Profile part) {
    part.name = live.name;
    return !policy::IncludesAll(had, policy::CredentialsOf(part));
  };
  if (!grown({.secrets = live.secrets, .ssh_agent = live.ssh_agent})) return;
  policy::SpawnPlan plan = latest;
  plan.access.profile = live;
  const auto admitted = context.setup.admit(policy, std::move(plan));
  if (admitted.ok()) return static_cast<void>(context.admission = *admitted);
  for (auto& [name, secret] : live.secrets) {
    if (!grown({.secrets = {{name, secret}}})) continue;
    // It serves no request, but stays, so that its hosts are still watched.
    secret.exclusive = secret.IsExclusive();
    secret.requests.emplace();
    secret.fetch.reset();
    secret.push.reset();
    secret.ask.clear();
    secret.ask_push.clear();
  }
  if (grown({.ssh_agent = live.ssh_agent})) live.ssh_agent = {};
  Withhold("workspace", "the credentials that this reload widened", admitted.status(), context);
}

}  // namespace

absl::Status LoadedPolicy::CheckCeiling(const policy::Access& access) const {
  ASSIGN_OR_RETURN(const SharedCeiling ceiling, ceiling_());
  if (ceiling == nullptr) return absl::OkStatus();
  // From the policy, since a request may have narrowed `access`.
  ASSIGN_OR_RETURN(
      const policy::Access whole,
      policy::AccessTo(policy_.profiles.at(access.profile.name), {}, access.requester));
  RETURN_IF_ERROR(policy::CheckWithin(*ceiling, whole, Impersonation(whole, config_).views()));
  // A child is granted by its parent's may_spawn as that is now.
  const auto& parent = access.caller.parent;
  return parent == nullptr ? absl::OkStatus() : CheckCeiling(parent->access);
}

absl::Status LoadedPolicy::Revisit(
    const policy::Access& old,
    absl::FunctionRef<absl::Status(const policy::Access&, const policy::PathChecker&)> judge)
    const {
  absl::StatusOr<policy::Access> now =
      policy::Authorize(policy_, old.caller, old.profile.name, config_, LookUpAccount);
  if (absl::IsResourceExhausted(now.status())) return now.status();
  if (!now.ok()) {
    return Refuse(reason::kRevoked, "its caller may no longer use profile ",
                  Quoted(old.profile.name));
  }
  policy::NarrowAgain(old, policy_.profiles.at(old.profile.name), *now);
  const Impersonation rights(*now, config_);
  ASSIGN_OR_RETURN(const auto protected_paths, planner_.ProtectedPaths(*now));
  return judge(*now, policy::PathChecker(*now, config_, *protected_paths, rights.views(), ""));
}

absl::Status LoadedPolicy::Apply(const policy::Profile& born, GateContext& context) const {
  if (context.record.policy == version_) return absl::OkStatus();
  const policy::SpawnPlan& latest = *context.record.plan;
  const auto rules = std::make_shared<policy::SpawnPlan>();
  rules->access = latest.access;
  rules->access.profile = {.name = born.name};
  context.rules = rules;
  absl::Status status =
      Revisit(latest.access, [&](const auto& now, const auto& checker) -> absl::Status {
        ASSIGN_OR_RETURN(context.protected_paths, planner_.ProtectedPaths(now));
        absl::Status within = CheckCeiling(now);
        if (!within.ok() && !absl::IsResourceExhausted(within))
          Withhold("ceiling", "this worker's proxy, ports and agent", within, context);
        RETURN_IF_ERROR(within);
        *rules = policy::PlanGates(born, latest, now, checker);
        if (config_.system && !CheckRootOnly(*rules).ok()) rules->access.profile.ssh_agent = {};
        AdmitGains(policy_, rules->access.profile, context);
        return absl::OkStatus();
      });
  if (!absl::IsResourceExhausted(status)) context.record.policy = version_;
  return status;
}

absl::StatusOr<Secret> LoadedPolicy::Fetch(const policy::SpawnPlan& rules, const std::string& name,
                                           const Secret& rejected, const WaitContext& wait) const {
  policy::SpawnPlan one = {.access = rules.access, .workspace = rules.workspace};
  policy::SecretSource source = rules.access.profile.secrets.at(name);
  if (source.command.empty()) source.cache.reset();
  one.access.profile = {.name = rules.access.profile.name, .secrets = {{name, source}}};
  // Planned again, since a link to its file may have moved.
  RETURN_IF_ERROR(Revisit(rules.access, [&](const auto&, const auto& checker) -> absl::Status {
    ASSIGN_OR_RETURN(one.sources, policy::PlanSources(one.access, config_, checker));
    return absl::OkStatus();
  }));
  secret_cache_.Forget({one.access.caller.uid, one.access.profile.name, one.workspace.path(), name},
                       rejected);
  ASSIGN_OR_RETURN(auto sources, ReadSources(one, config_.system, secret_cache_, wait));
  return std::move(sources.secrets[name]);
}

std::string LoadedPolicy::Advise(absl::string_view reason, absl::string_view message) const {
  const bool by_policy =
      reason == reason::kUnknownProfile.name ||
      (absl::EndsWith(reason, "_NOT_ALLOWED") && reason != reason::kCallerNotAllowed.name &&
       !absl::StartsWith(reason, "AGENT_OPERATION"));
  if (!by_policy) return std::string(message);
  if (!policy::FilesHaveChanged(policy_)) {
    // With no option, `allow` would edit the usual policy.
    const std::string& path = policy_.files.empty() ? "/spawnd/policy.toml" : policy_.files[0].path;
    if (path.ends_with("/spawnd/policy.toml")) return std::string(message);
    return absl::StrReplaceAll(
        message,
        {{"`spawnctl allow ", absl::StrCat("`spawnctl allow --policy ", ShellWord(path), " ")}});
  }
  // The last sentence is the fix.
  return absl::StrCat(absl::StripSuffix(message.substr(0, message.rfind(". ")), "."),
                      ". The policy has been edited since it was loaded: the broker's owner can "
                      "apply it with `spawnctl reload`.");
}

}  // namespace spawnd::broker
