#include "broker/secrets/sources.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/daemon/thread.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/secrets/secret_command.h"
#include "broker/secrets/settled_file.h"
#include "policy/model/load/load.h"
#include "policy/plan/narrow/restriction.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxCommandsAtOnce = 8;

absl::StatusOr<Secret> ReadSource(const policy::Profile& profile, const std::string& path,
                                  absl::string_view key, size_t limit, const WaitContext& wait) {
  // A FIFO's writer may write again before its end is seen. Only an env file means the same then.
  absl::StatusOr<Secret> content = ReadSettledFile(path, limit, key == "env.files", wait);
  if (content.ok()) return content;
  if (absl::IsOutOfRange(content.status())) {
    return Refuse(
        reason::kLimitExceeded, "profile ", Quoted(profile.name), " cannot use ", Printable(path),
        " (", key, "): it is over the limit of ",
        limit < (1 << 20) ? absl::StrCat(limit >> 10, " KiB") : absl::StrCat(limit >> 20, " MiB"),
        ". Make it smaller.");
  }
  return Refuse(reason::kSourceUnavailable, "profile ", Quoted(profile.name), " cannot read ",
                Printable(path), " (", key, "): ", content.status().message(),
                absl::IsAborted(content.status()) ? ". Try again when its writer has closed it."
                : absl::IsDeadlineExceeded(content.status())
                    ? ". It is a FIFO, and nothing wrote and closed it in 30 s. Start or unlock "
                      "the program that serves it."
                    : ". Make it a regular file that the broker may read.");
}

absl::StatusOr<Secret> RunSource(const policy::SpawnPlan& plan, const policy::SecretSource& secret,
                                 absl::string_view key, const WaitContext& wait) {
  const absl::Time start = absl::Now();
  absl::StatusOr<Secret> output = RunSecretCommand(secret, plan, wait);
  const auto unsettled = [start](const std::string& path) { return IsUnsettled(path, start); };
  if (output.ok() && output->empty() && absl::c_any_of(plan.sources.inputs, unsettled)) {
    output = absl::AbortedError("printed nothing while one of its files was being written");
  }
  if (output.ok()) return output;
  return Refuse(reason::kSourceUnavailable, "profile ", Quoted(plan.access.profile.name),
                " has no value for ", key, ": its command ", Quoted(secret.command[0]), " ",
                output.status().message(), ". Run the command by hand to see why.");
}

void DropFinalNewline(Secret& value) {
  if (absl::EndsWith(value.Reveal(), "\r\n")) {
    value.Truncate(value.size() - 2);
  } else if (absl::EndsWith(value.Reveal(), "\n")) {
    value.Truncate(value.size() - 1);
  }
}

absl::StatusOr<Secret> FetchSecret(const policy::SpawnPlan& plan, const std::string& name,
                                   SecretCache& cache, const WaitContext& wait) {
  const policy::Profile& profile = plan.access.profile;
  const policy::SecretSource& secret = profile.secrets.at(name);
  const auto fetch = [&] {
    const std::string key = secret.Table(name);
    absl::StatusOr<Secret> value = secret.command.empty()
                                       ? ReadSource(profile, plan.sources.secret_files.at(name),
                                                    key, policy::kMaxVariableBytes, wait)
                                       : RunSource(plan, secret, key, wait);
    // A file is given as it is, unless it is to hold a placeholder.
    if (value.ok() && !(secret.as_file && secret.hosts.empty())) DropFinalNewline(*value);
    if (value.ok() && !secret.hosts.empty()) *value = Secret(WithoutEditorsMarks(value->Reveal()));
    return value;
  };
  if (!secret.cache) return fetch();
  return cache.Get({plan.access.caller.uid, profile.name, plan.workspace.path(), name},
                   *secret.cache, wait, fetch);
}

// Runs the commands side by side. The first to fail interrupts the others.
absl::Status RunSources(const policy::SpawnPlan& plan, const policy::Strings& names,
                        SecretCache& cache, const WaitContext& wait, policy::Variables& values) {
  Event failed;
  Mutex mutex;
  absl::Status status;
  size_t next = 0;
  const auto work = [&] {
    for (MutexLock lock(mutex); status.ok() && next < names.size();) {
      const std::string& name = names[next++];
      lock.Unlock();
      absl::StatusOr<Secret> value = FetchSecret(plan, name, cache, wait.With(failed));
      lock.Lock();
      status.Update(value.status());
      if (value.ok()) values[name] = *std::move(value);
    }
    if (const MutexLock lock(mutex); !status.ok()) failed.Raise();
  };
  // With no thread to spare, this one runs them all.
  std::vector<absl::StatusOr<std::thread>> threads;
  while (threads.size() + 1 < std::min(names.size(), kMaxCommandsAtOnce)) {
    threads.push_back(StartThread(work));
  }
  work();
  for (absl::StatusOr<std::thread>& thread : threads) {
    if (thread.ok()) thread->join();
  }
  return status;
}

}  // namespace

absl::Status CheckRootOnly(const policy::SpawnPlan& plan) {
  policy::Strings inputs = plan.sources.inputs;
  // A caller may choose its own agent's limits, but not those of an agent that it is lent.
  const policy::Access& access = plan.access;
  const std::string& agent = access.profile.ssh_agent.socket;
  if (!agent.empty() && access.worker.uid == access.caller.uid &&
      !IsWithin(agent, access.worker.home)) {
    inputs.insert(inputs.end(), plan.agent.inputs.begin(), plan.agent.inputs.end());
  }
  for (const std::string& path : inputs) {
    if (const absl::Status safe = policy::CheckOnlyRootCanChange(path); !safe.ok()) {
      return Refuse(reason::kUnsafePath, "profile ", Quoted(plan.access.profile.name),
                    " has a source that someone besides root can change: ", safe.message());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<policy::EnvironmentSources> ReadSources(const policy::SpawnPlan& plan, bool system,
                                                       SecretCache& cache,
                                                       const WaitContext& wait) {
  const policy::Profile& profile = plan.access.profile;
  if (system) RETURN_IF_ERROR(CheckRootOnly(plan));
  policy::EnvironmentSources sources;
  for (const std::string& path : plan.sources.env_files) {
    Secret& content = sources.files.emplace_back();
    if (!policy::ReadsEnvFiles(plan.access)) continue;
    ASSIGN_OR_RETURN(content,
                     ReadSource(profile, path, "env.files", policy::kMaxEnvFileBytes, wait));
  }
  policy::Strings commands;
  for (const auto& [name, secret] : profile.secrets) {
    if (secret.token_url || secret.withheld || secret.from_caller) continue;
    if (secret.command.empty()) {
      ASSIGN_OR_RETURN(sources.secrets[name], FetchSecret(plan, name, cache, wait));
    } else {
      commands.push_back(name);
    }
  }
  if (!commands.empty()) RETURN_IF_ERROR(RunSources(plan, commands, cache, wait, sources.secrets));
  return sources;
}

}  // namespace spawnd::broker
