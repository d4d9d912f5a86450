#include "sandbox/init/container/checks.h"

#include <fcntl.h>
#include <mntent.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>

#include <climits>
#include <cmath>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::sandbox {
namespace {

absl::Status CheckPowerless() {
  bool capable = false;
  for (unsigned long i = 0; prctl(PR_CAPBSET_READ, i, 0, 0, 0) >= 0; ++i) {
    capable |= prctl(PR_CAPBSET_READ, i, 0, 0, 0) != 0;
  }
  if (getpid() == 1 && !capable) return absl::OkStatus();
  return Refuse(reason::kCannotEnforce, "the engine gave the container ",
                capable ? "capabilities" : "other processes", ". Correct its configuration.");
}

absl::Status CheckBind(const std::string& target, const Step::Bind& bind) {
  const auto refuse = [&](absl::string_view why) {
    return Refuse(reason::kSandboxFailed, "the engine did not mount ", Printable(target),
                  " as planned: ", why);
  };
  const absl::StatusOr<UniqueFd> fd = OpenNoLinks(AT_FDCWD, target, O_PATH);
  // Some images have links among their system's files, and the engine has followed those.
  if (!fd.ok() && bind.brokers()) return absl::OkStatus();
  if (!fd.ok()) {
    return refuse(absl::StrCat(Printable(fd.status().message()),
                               ". Use a path that has no link in the image, and that the "
                               "container's user can reach."));
  }
  struct stat info;
  struct statx place = {};
  struct statvfs mount = {};
  if (fstat(fd->get(), &info) != 0 || statx(fd->get(), "", AT_EMPTY_PATH, 0, &place) != 0 ||
      fstatvfs(fd->get(), &mount) != 0) {
    return ErrnoError("cannot examine ", target);
  }
  if ((place.stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0 || info.st_dev != bind.id().device() ||
      info.st_ino != bind.id().inode()) {
    return refuse("it was replaced after the spawn was planned. Try again.");
  }
  if (bind.writable() || (mount.f_flag & ST_RDONLY) != 0) return absl::OkStatus();
  return refuse("it is writable. Correct the engine's configuration.");
}

absl::Status CheckSize(const std::string& tmpfs, uint64_t bytes) {
  struct statvfs mount = {};
  RETURN_IF_ERROR(Check(statvfs(tmpfs.c_str(), &mount), "cannot examine ", tmpfs));
  // The kernel rounds up to a page.
  if (mount.f_blocks != 0 && (mount.f_blocks - 1) * mount.f_frsize < bytes) return absl::OkStatus();
  return Refuse(reason::kCannotEnforce, "the engine did not put limits.tmp in force for ",
                Printable(tmpfs), ". Correct its configuration.");
}

// An engine makes only the top of a tree read-only.
absl::Status CheckMountsBelow(const SandboxSpec& spec) {
  std::map<std::string, bool> read_only;
  for (const Step& step : spec.steps()) {
    if (!step.has_file()) read_only[step.target()] = step.has_bind() && !step.bind().writable();
  }
  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent("/proc/self/mounts", "re"),
                                                    endmntent);
  if (!table) return ErrnoError("cannot list the container's mounts");
  std::string line(size_t{16} * PATH_MAX, '\0');  // Two paths, escaped, and the options.
  for (mntent entry; getmntent_r(table.get(), &entry, line.data(), line.size()) != nullptr;) {
    std::string above = entry.mnt_dir;
    if (hasmntopt(&entry, "ro") != nullptr || read_only.contains(above)) continue;
    while (above.size() > 1 && !read_only.contains(above)) above = Dirname(above);
    if (above.size() > 1 && read_only[above]) {
      return Refuse(reason::kCannotEnforce, Printable(above), " must be read-only, but the engine ",
                    "leaves the mount at ", Printable(entry.mnt_dir),
                    " writable. Unmount that, or grant it by name.");
    }
  }
  return absl::OkStatus();
}

// One number of a file in the container's cgroup. No limit, or no such file, is infinity.
double CgroupValue(const char* file, size_t index = 0) {
  const std::string text = ReadFile(JoinPath("/sys/fs/cgroup", file), 128).value_or("");
  const std::vector<absl::string_view> words = absl::StrSplit(text, ' ');
  uint64_t value = 0;
  const bool limited = index < words.size() && absl::SimpleAtoi(words[index], &value);
  return limited ? static_cast<double>(value) : INFINITY;
}

// Each is looked for under both versions of cgroups.
absl::Status CheckLimits(const ContainerLimits& limits) {
  const auto refuse = [](const char* key) {
    return Refuse(reason::kCannotEnforce, "the engine did not put limits.", key,
                  " in force. Without root it needs cgroup v2 and that controller delegated to "
                  "the user: arrange that, or remove the limit.");
  };
  if (const auto bytes = static_cast<double>(limits.memory_bytes()); bytes > 0) {
    struct sysinfo machine;
    const bool in_memory =
        CgroupValue("memory.max") <= bytes || CgroupValue("memory/memory.limit_in_bytes") <= bytes;
    const bool in_swap = CgroupValue("memory.swap.max") == 0 ||
                         CgroupValue("memory/memory.memsw.limit_in_bytes") <= bytes ||
                         (sysinfo(&machine) == 0 && machine.totalswap == 0);
    if (!in_memory || !in_swap) return refuse("memory");
  }
  if (const double most = limits.cpus() * 1.001; most > 0) {  // The engine rounds.
    const bool limited =
        CgroupValue("cpu.max") / CgroupValue("cpu.max", 1) <= most ||
        CgroupValue("cpu/cpu.cfs_quota_us") / CgroupValue("cpu/cpu.cfs_period_us") <= most;
    if (!limited) return refuse("cpus");
  }
  const auto processes = static_cast<double>(limits.processes());
  if (processes > 0 &&
      std::min(CgroupValue("pids.max"), CgroupValue("pids/pids.max")) > processes) {
    return refuse("processes");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckContainer(const SandboxSpec& spec, const ContainerLimits& limits) {
  RETURN_IF_ERROR(CheckPowerless());
  for (const Step& step : spec.steps()) {
    if (step.has_bind()) RETURN_IF_ERROR(CheckBind(step.target(), step.bind()));
    if (step.has_tmpfs()) RETURN_IF_ERROR(CheckSize(step.target(), spec.tmp_bytes()));
  }
  RETURN_IF_ERROR(CheckMountsBelow(spec));
  return CheckLimits(limits);
}

}  // namespace spawnd::sandbox
