#include "sandbox/host/cgroups.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>

#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"

namespace spawnd::sandbox {
namespace {

constexpr char kMountPoint[] = "/sys/fs/cgroup";
constexpr size_t kMaxFileBytes = 1 << 20;
constexpr int kCpuPeriodMicroseconds = 100'000;
constexpr absl::Duration kRemovalPatience = absl::Seconds(10);

// Each limit, and the controller that enforces it.
constexpr std::pair<const char*, const char*> kControllers[] = {
    {"memory", "memory"}, {"cpus", "cpu"}, {"processes", "pids"}};

std::vector<std::string> Words(const std::string& path) {
  return absl::StrSplit(ReadFile(path, kMaxFileBytes).value_or(""), absl::ByAnyChar(" \n"),
                        absl::SkipEmpty());
}

absl::StatusOr<std::string> OwnCgroup() {
  struct statfs mount = {};
  if (statfs(kMountPoint, &mount) != 0 || mount.f_type != CGROUP2_SUPER_MAGIC) {
    return absl::FailedPreconditionError(absl::StrCat(
        kMountPoint, " is not cgroup v2 (boot with systemd.unified_cgroup_hierarchy=1)"));
  }
  ASSIGN_OR_RETURN(const std::string lines, ReadFile("/proc/self/cgroup", kMaxFileBytes));
  for (absl::string_view line : absl::StrSplit(lines, '\n')) {
    if (absl::ConsumePrefix(&line, "0::/") && !absl::StartsWith(line, "..")) {
      return JoinPath(kMountPoint, line);
    }
  }
  return absl::FailedPreconditionError("the broker cannot see its own cgroup");
}

// Only an empty cgroup can be removed, so this never takes one that is in use.
bool RemoveSandbox(const std::string& path) {
  rmdir(JoinPath(path, "inside").c_str());
  return rmdir(path.c_str()) == 0 || errno == ENOENT;
}

absl::Status Apply(const std::string& path, const ResourceLimits& limits) {
  const auto set = [&path](const char* file, const auto&... value) {
    return WriteExisting(JoinPath(path, file), absl::StrCat(value...));
  };
  RETURN_IF_ERROR(set("cgroup.max.descendants", 1));
  RETURN_IF_ERROR(MakeDirectories(JoinPath(path, "inside"), 0755));
  if (limits.memory_bytes || limits.cpus) {
    // Java looks for both. If one that is needed fails, so does its limit below.
    for (const char* name : {"+memory", "+cpu"}) set("cgroup.subtree_control", name).IgnoreError();
  }
  if (limits.memory_bytes) {
    for (const char* file : {"memory.max", "inside/memory.max"})
      RETURN_IF_ERROR(set(file, *limits.memory_bytes));
    const absl::Status no_swap = set("memory.swap.max", 0);
    if (!absl::IsNotFound(no_swap)) {
      RETURN_IF_ERROR(no_swap);
    } else if (struct sysinfo machine; sysinfo(&machine) != 0 || machine.totalswap != 0) {
      return absl::FailedPreconditionError(
          "the kernel has swap but cannot limit it (boot with swapaccount=1)");
    }
  }
  if (limits.cpus) {
    const int64_t quota = std::llround(*limits.cpus * kCpuPeriodMicroseconds);
    for (const char* file : {"cpu.max", "inside/cpu.max"})
      RETURN_IF_ERROR(set(file, quota, " ", kCpuPeriodMicroseconds));
  }
  // One more, for init.
  if (limits.processes) RETURN_IF_ERROR(set("pids.max", *limits.processes + 1));
  return absl::OkStatus();
}

}  // namespace

Cgroup::~Cgroup() {
  absl::Duration waited;
  for (absl::Duration pause = absl::Milliseconds(1);
       !RemoveSandbox(path_) && waited < kRemovalPatience; pause *= 1.5) {
    absl::SleepFor(pause);
    waited += pause;
  }
}

absl::StatusOr<UniqueFd> Cgroup::OpenInside() const {
  return OpenNoLinks(AT_FDCWD, JoinPath(path_, "inside"), O_RDONLY | O_DIRECTORY);
}

CgroupUsage Cgroup::Usage() const {
  return {
      .user_time = absl::Microseconds(ReadNumber(path_ + "/cpu.stat", "user_usec").value_or(0)),
      .system_time = absl::Microseconds(ReadNumber(path_ + "/cpu.stat", "system_usec").value_or(0)),
      .peak_memory_bytes = ReadNumber(path_ + "/memory.peak").value_or(0),
      .memory_limit_kills = ReadNumber(path_ + "/memory.events", "oom_kill").value_or(0),
      .process_limit_hits = ReadNumber(path_ + "/pids.events", "max").value_or(0)};
}

CgroupTree CgroupTree::Claim() {
  CgroupTree tree;
  if (const absl::Status taken = tree.TakeOver(); !taken.ok()) {
    tree.sandboxes_.clear();
    tree.problem_ = absl::StrCat(
        "the broker has no delegated cgroup: ", taken.message(),
        ". Start it from its systemd unit (systemctl --user enable --now spawnd.socket), or in "
        "another cgroup v2 of its own with Delegate=yes.");
  } else if (tree.enforceable_.size() < std::size(kControllers)) {
    tree.problem_ =
        "the broker's cgroup lacks some of the controllers cpu, memory and pids. Delegate them: "
        "for "
        "a user's broker, add \"Delegate=cpu memory pids\" with systemctl edit user@.service.";
  }
  return tree;
}

absl::Status CgroupTree::TakeOver() {
  ASSIGN_OR_RETURN(std::string own, OwnCgroup());
  // A cgroup that has other processes was not delegated to the broker.
  if (Words(JoinPath(own, "cgroup.procs")) != std::vector{absl::StrCat(getpid())}) {
    return absl::FailedPreconditionError(absl::StrCat("it shares ", own, " with other processes"));
  }
  // A restarted broker can begin in the `broker` cgroup that the last one made.
  if (Basename(own) == "broker" && access(JoinPath(Dirname(own), "sandboxes").c_str(), F_OK) == 0) {
    own = Dirname(own);
  }
  // A cgroup with controllers for its children can have no process of its own.
  RETURN_IF_ERROR(MakeDirectories(JoinPath(own, "broker"), 0755));
  RETURN_IF_ERROR(WriteExisting(JoinPath(own, "broker/cgroup.procs"), "0"));
  sandboxes_ = JoinPath(own, "sandboxes");
  RETURN_IF_ERROR(MakeDirectories(sandboxes_, 0755));
  ASSIGN_OR_RETURN(const UniqueFd directory, OpenNoLinks(AT_FDCWD, sandboxes_, O_PATH));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(directory.get()));
  for (const std::string& name : names) RemoveSandbox(JoinPath(sandboxes_, name));

  for (const auto& [limit, controller] : kControllers) {
    const std::string enable = absl::StrCat("+", controller);
    if (WriteExisting(JoinPath(own, "cgroup.subtree_control"), enable).ok() &&
        WriteExisting(JoinPath(sandboxes_, "cgroup.subtree_control"), enable).ok()) {
      enforceable_.emplace_back(limit);
    }
  }
  return absl::OkStatus();
}

absl::Status CgroupTree::CheckEnforceable(const ResourceLimits& limits) const {
  const std::pair<const char*, bool> wanted[] = {{"memory", limits.memory_bytes.has_value()},
                                                 {"cpus", limits.cpus.has_value()},
                                                 {"processes", limits.processes.has_value()}};
  for (const auto& [limit, is_set] : wanted) {
    if (is_set && !absl::c_linear_search(enforceable_, limit)) {
      return Refuse(reason::kCannotEnforce, "cannot enforce the profile's limits.", limit, ": ",
                    problem_);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Cgroup>> CgroupTree::Create(const std::string& id,
                                                           const ResourceLimits& limits) const {
  RETURN_IF_ERROR(CheckEnforceable(limits));
  const std::string path = JoinPath(sandboxes_, id);
  auto cgroup = std::make_unique<Cgroup>(path);
  absl::Status made = Check(mkdir(path.c_str(), 0755), "cannot create ", path);
  if (made.ok()) made = Apply(path, limits);
  if (made.ok()) return cgroup;
  return Refuse(reason::kCannotEnforce, "cannot enforce the profile's limits: ", made.message(),
                ". Check their values, or restart the broker.");
}

}  // namespace spawnd::sandbox
