// Whether this machine can make sandboxes.

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/strings/match.h"
#include "base/files.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/doctor/checks.h"
#include "policy/model/parse/load.h"

namespace spawnd::cli::doctor {
namespace {

constexpr char kOldestKernel[] = "5.15";
constexpr long kLandlockWithScopes = 6;
constexpr absl::Duration kTrialTimeout = absl::Seconds(30);

constexpr char kProbe[] = "cat /proc/self/status && readlink /proc/self/ns/pid";

constexpr char kAppArmorSysctl[] = "apparmor_restrict_unprivileged_userns";
constexpr char kAppArmorFix[] =
    "Load the profile that comes with spawnd, as root:\n"
    "  cp /usr/share/spawnd/apparmor/spawnd-launcher /etc/apparmor.d/\n"
    "  apparmor_parser -r /etc/apparmor.d/spawnd-launcher";

absl::Status CheckConfined(const Output& probe) {
  if (!probe.exit.success()) {
    return absl::InternalError(absl::StrCat("the probe failed in its sandbox\n", probe.err));
  }
  const auto shows = [&probe](absl::string_view text) {
    return absl::StrContains(probe.out, text);
  };
  if (!shows("\nSeccomp:\t2\n")) return absl::InternalError("the probe ran with no seccomp filter");
  if (!shows("\nCapPrm:\t0000000000000000\n") || !shows("\nNoNewPrivs:\t1\n")) {
    return absl::InternalError("the probe had capabilities, or could gain them");
  }
  ASSIGN_OR_RETURN(const std::string own, ReadLink(AT_FDCWD, "/proc/self/ns/pid"));
  if (!shows("\npid:[") || shows(own)) {
    return absl::InternalError("the probe had no pid namespace of its own");
  }
  return absl::OkStatus();
}

absl::Status Probe(Scratch& scratch) {
  ASSIGN_OR_RETURN(const Client client, scratch.StartBroker(""));
  ASSIGN_OR_RETURN(const Output probe,
                   client.Run(TrialCommand(policy::kBuiltinProfile, {"sh", "-c", kProbe})));
  return CheckConfined(probe);
}

}  // namespace

bool InSandbox() { return getenv("SPAWND_PROFILE") != nullptr && !FindProgram("spawnd").ok(); }

Command TrialCommand(const std::string& profile, std::vector<std::string> argv) {
  return {.profile = profile,
          .argv = std::move(argv),
          .no_workspace = true,
          .timeout = kTrialTimeout,
          .labels = {{"doctor", "true"}}};
}

Finding CheckSandbox(Scratch& scratch) {
  if (InSandbox()) return {Level::kNote, "sandbox", "not probed, because this is one"};
  const absl::Status probed = Probe(scratch);
  if (probed.ok()) {
    return {Level::kOk, "sandbox",
            "a probe ran with seccomp, no capabilities and its own pid namespace"};
  }
  if (absl::StrContains(probed.message(), policy::kCeilingPath)) {
    return {Level::kNote, "sandbox",
            "not probed, because the ceiling refuses the built-in profile"};
  }
  Finding problem = ProblemFrom(
      "sandbox", probed,
      "Reinstall spawnd, and see \"Hosts that restrict namespaces\" in its manual, spawnd.md.");
  if (absl::StrContains(probed.message(), kAppArmorSysctl)) problem.fix = kAppArmorFix;
  return problem;
}

void CheckKernel(Findings& findings) {
  utsname machine = {};
  if (uname(&machine) != 0 || strverscmp(machine.release, kOldestKernel) >= 0) return;
  findings.push_back({Level::kProblem, "kernel",
                      absl::StrCat("Linux ", machine.release, " is older than spawnd supports"),
                      absl::StrCat("Boot Linux ", kOldestKernel, " or later.")});
}

void CheckCoreDumps(Findings& findings) {
  const std::string pattern = ReadFile("/proc/sys/kernel/core_pattern", 4096).value_or("");
  const bool socket = pattern.starts_with('@');
  if (!socket && !pattern.starts_with('|')) return;
  findings.push_back(
      {Level::kNote, "core-dumps",
       absl::StrCat(
           socket ? "a collector's socket gets the dump of a worker that crashes"
                  : "a collector gets the dump of a worker that sets `ulimit -c 0` and crashes",
           ". The dump has the worker's registers and none of its memory, but meanwhile "
           "the collector can read its environment and memory in /proc, and "
           "systemd-coredump puts the environment in the journal"),
       "Give workers placeholders in place of secrets, or set the sysctl kernel.core_pattern to "
       "\"core\"."});
}

void CheckLandlock(const Profiles& profiles, Findings& findings) {
  if (InSandbox()) return;  // Its filter, and not the kernel, might answer.
  const long abi =
      syscall(SYS_landlock_create_ruleset, nullptr, size_t{0}, LANDLOCK_CREATE_RULESET_VERSION);
  const auto on_host = [](const v1::Profile& p) {
    return p.network().mode() == "host" && p.backend().type() != "ssh";
  };
  const auto found = std::find_if(profiles.begin(), profiles.end(), on_host);
  if (abi >= kLandlockWithScopes || found == profiles.end()) return;
  findings.push_back(
      {Level::kNote, "kernel",
       absl::StrCat("a profile with the host's network, such as ", found->name(),
                    ", can reach the host's abstract Unix sockets"),
       "Boot Linux 6.12 or later with Landlock on, or set network.mode = \"none\"."});
}

}  // namespace spawnd::cli::doctor
