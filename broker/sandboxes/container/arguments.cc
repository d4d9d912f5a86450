#include "broker/sandboxes/container/arguments.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "policy/plan/paths/layout.h"

namespace spawnd::broker {
namespace {

using policy::Strings;

constexpr char kControlSocket[] = "/run/spawnd/.control";

// Both engines read `--mount` as a line of CSV.
std::string Field(absl::string_view key, const std::string& path) {
  return absl::StrCat(",\"", key, "=", absl::StrReplaceAll(path, {{"\"", "\"\""}}), "\"");
}

std::string BindArgument(const std::string& source, const std::string& target, bool writable) {
  return absl::StrCat("--mount=type=bind", Field("source", source), Field("target", target),
                      writable ? "" : ",readonly");
}

void AddMounts(const sandbox::SandboxSpec& spec, bool podman, Strings& arguments) {
  arguments.push_back(absl::StrCat("--shm-size=", spec.tmp_bytes()));
  // Podman 4 knows no nr_inodes.
  const std::string bounds =
      absl::StrCat(",size=", spec.tmp_bytes(),
                   podman ? "" : absl::StrCat(",nr_inodes=", spec.tmp_bytes() / 4096));
  for (const sandbox::Step& step : spec.steps()) {
    if (step.has_bind()) {
      arguments.push_back(
          BindArgument(step.bind().source(), step.target(), step.bind().writable()));
    } else if (step.has_tmpfs()) {
      // It belongs to the container's root, whoever the user is. The plan has checked the path.
      arguments.push_back(
          absl::StrCat("--tmpfs=", step.target(), ":exec,nosuid,nodev,mode=1777", bounds));
    }
  }
}

void AddLimits(const sandbox::ContainerLimits& limits, bool podman, Strings& arguments) {
  if (limits.memory_bytes() > 0) {
    arguments.push_back(absl::StrCat("--memory=", limits.memory_bytes()));
    // This counts memory and swap together, so it leaves no swap.
    arguments.push_back(absl::StrCat("--memory-swap=", limits.memory_bytes()));
  }
  if (limits.cpus() > 0) {
    // Docker refuses more --cpus than the machine has, but takes any quota for each 100 ms.
    arguments.push_back(podman ? absl::StrFormat("--cpus=%.5f", limits.cpus())
                               : absl::StrFormat("--cpu-quota=%.0f", limits.cpus() * 100000));
  }
  if (limits.processes() > 0)
    arguments.push_back(absl::StrCat("--pids-limit=", limits.processes()));
}

// Makes the broker's user the container's, so that the files of each are the other's too. Only the
// image knows the number behind a name.
std::string RootlessMapping(const std::string& user) {
  if (user.empty()) return "--userns=keep-id";
  const std::pair<std::string, std::string> ids = absl::StrSplit(user, ':');
  uid_t uid = 0;
  gid_t gid = 0;
  if (!absl::SimpleAtoi(ids.first, &uid) || uid == 0) return "--userns=host";
  return absl::StrCat("--userns=keep-id:uid=", uid,
                      absl::SimpleAtoi(ids.second, &gid) ? absl::StrCat(",gid=", gid) : "");
}

}  // namespace

Strings RunArguments(const policy::SpawnPlan& plan, const sandbox::SandboxSpec& spec,
                     const sandbox::ContainerLimits& limits, const Container& container,
                     bool podman) {
  const policy::Profile& profile = plan.access.profile;
  const Account& worker = plan.access.worker;
  const std::string& user = profile.backend.user;
  const std::string id = Basename(container.directory());
  Strings arguments = {
      "run",
      "--rm",
      "--pull=never",
      absl::StrCat("--name=spawnd-", id),
      absl::StrCat("--label=", kContainerLabel, "=", id),
      "--user=" + (user.empty() ? absl::StrCat(worker.uid, ":", worker.gid) : user),
      "--cap-drop=all",
      "--security-opt=no-new-privileges",
      // SELinux would keep it from the broker's socket and the user's files.
      "--security-opt=label=disable",
      profile.network.mode == policy::Network::Mode::kHost ? "--network=host" : "--network=none",
      "--ipc=private",
      "--init=false",
      "--log-driver=none",
      "--no-healthcheck",
      "--stop-timeout=0",
      "--workdir=/",
      absl::StrCat("--entrypoint=", policy::kContainerInit),
      BindArgument(container.socket(), kControlSocket, false),
  };
  // The name that its /etc/hosts has.
  if (profile.network.mode == policy::Network::Mode::kProxy)
    arguments.emplace_back("--hostname=sandbox");
  if (podman) {
    // Its configuration could say otherwise. Docker does all this unasked.
    arguments.insert(arguments.end(), {"--pid=private", "--env-host=false", "--http-proxy=false",
                                       "--sdnotify=ignore", "--systemd=false"});
    if (worker.uid != 0) arguments.push_back(RootlessMapping(user));
  } else if (limits.processes() == 0) {
    // Podman has a bound of its own.
    arguments.push_back(absl::StrCat("--pids-limit=", spec.processes()));
  }
  AddMounts(spec, podman, arguments);
  AddLimits(limits, podman, arguments);
  arguments.insert(arguments.end(), {"--", profile.backend.image, kControlSocket});
  return arguments;
}

}  // namespace spawnd::broker
