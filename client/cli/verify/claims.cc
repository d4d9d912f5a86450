#include "client/cli/verify/claims.h"

#include <unistd.h>

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/ssh/key.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/routes.h"
#include "policy/plan/paths/covers.h"
#include "policy/review/questions.h"
#include "sandbox/host/system_calls.h"
#include "sandbox/tools/probe_calls.h"

namespace spawnd::cli {
namespace {

using policy::Mount;
using policy::Strings;
using MountKind = Mount::Kind;

// Root's sandbox sees only what is public in /etc.
constexpr char kShadow[] = "/etc/shadow";

Strings Words(absl::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar(" \t"), absl::SkipEmpty());
}

bool ListHas(const char* list, const std::string& word) {
  return absl::c_linear_search(Words(list), word);
}

const char* Presence(bool present) { return present ? "present" : "absent"; }

std::string IdText(const policy::FileId& id) { return absl::StrCat(id.device, ":", id.inode); }

// For each mount point, the directory of its file system that is mounted there.
std::map<std::string, std::string> MountPoints(const std::string& mountinfo) {
  std::map<std::string, std::string> points;
  for (const absl::string_view line : absl::StrSplit(mountinfo, '\n')) {
    const Strings fields = absl::StrSplit(line, ' ');
    std::string point;
    if (fields.size() > 4 && absl::CUnescape(fields[4], &point)) points[point] = fields[3];
  }
  return points;
}

// Those that exist, and that the plan does not show.
std::map<std::string, policy::FileId> ProtectedFiles(const policy::Review& review,
                                                     const policy::SpawnPlan& plan) {
  constexpr size_t kMost = 2000;
  const policy::Host& host = review.host();
  const policy::ProtectedPaths survey(review.policy(), review.config(), plan.access.worker.home,
                                      {host, host, host});
  std::map<std::string, policy::FileId> files;
  for (const policy::ProtectedPaths::Entry* entry : survey.Overlapping("/")) {
    const policy::Resolved file = host.Resolve(entry->path);
    const auto shows = [](const policy::Sighting& sighting) { return !sighting.hidden; };
    if (!file.exists() || absl::c_any_of(Sightings(plan, file.path), shows)) continue;
    if (files.size() == kMost) {
      review.Skip(absl::StrCat("protected paths after the first ", kMost));
      break;
    }
    files[file.path] = file.id;
  }
  return files;
}

// The settings and hooks of the workspace's own repository.
std::vector<policy::Resolved> GuardedFiles(const policy::Review& review,
                                           const policy::SpawnPlan& plan) {
  std::vector<policy::Resolved> files;
  const std::string top = plan.workspace.path();
  if (top.empty() || !plan.guard.guard ||
      !review.host().Resolve(JoinPath(top, ".git/HEAD")).is_file()) {
    return files;
  }
  for (const char* name : {".git/config", ".git/hooks"}) {
    policy::Resolved file = review.host().Resolve(JoinPath(top, name));
    if (file.exists() && file.links.empty()) files.push_back(std::move(file));
  }
  return files;
}

size_t MostProcesses(const policy::Profile& profile) {
  return profile.limits.processes.value_or(policy::kDefaultProcesses);
}

class Comparer {
 public:
  Comparer(const policy::Review& review, const policy::SpawnPlan& plan, const Observations& seen)
      : review_(review), plan_(plan), profile_(plan.access.profile), seen_(seen) {}

  std::vector<Comparison> Run(int listener_port, bool tried_proxy) {
    Variables();
    Agent();
    if (policy::BackendOf(profile_).remote) {
      review_.Skip("files, privileges, system calls and network: ssh confines none of them");
      return std::move(all_);
    }
    Mounts();
    OtherMounts();
    Sizes();
    Processes();
    Resources();
    for (const policy::Resolved& file : GuardedFiles(review_, plan_)) {
      const bool open = Is(file.path, IdText(file.id)) && Is(file.path, "writable");
      Add("git", file.path, "guarded", open ? "the host's own, and writable" : "guarded");
    }
    for (const auto& [path, id] : ProtectedFiles(review_, plan_)) {
      Add("protected", path, "absent", Presence(Is(path, IdText(id))));
    }
    Add("broker", kBrokerSocket, Presence(!profile_.may_spawn.empty()),
        Presence(Exists(kBrokerSocket)));
    Privileges();
    Calls();
    Network(listener_port, tried_proxy);
    return std::move(all_);
  }

 private:
  void Add(const char* area, std::string subject, std::string claimed, std::string found) {
    all_.push_back({area, std::move(subject), std::move(claimed), std::move(found)});
  }
  Strings All(const std::string& key) const {
    return seen_.contains(key) ? seen_.at(key) : Strings();
  }
  std::string One(const std::string& key, const char* otherwise = "") const {
    return seen_.contains(key) ? seen_.at(key).front() : otherwise;
  }
  bool Exists(const std::string& path) const { return seen_.contains("path " + path); }
  bool Is(const std::string& path, const std::string& fact) const {
    return absl::c_linear_search(Words(One("path " + path)), fact);
  }
  bool InContainer() const { return policy::BackendOf(profile_).has_image; }

  void Variables() {
    std::map<std::string, std::string> found;
    for (const std::string& name : All("variable")) found[name] = "a value";
    for (const std::string& name : All("placeholder")) found[name] = "a placeholder";
    if (policy::BackendOf(profile_).remote) {
      // The remote account's and its shell's.
      for (const std::string& name : Words("HOME USER LOGNAME SHELL PATH PWD SHLVL")) {
        if (!profile_.env.set.contains(name) && !profile_.secrets.contains(name)) found.erase(name);
      }
      if (profile_.ssh_agent.mode != policy::SshAgent::Mode::kOff) found.erase("SSH_AUTH_SOCK");
    }
    // The broker adds it if the user has any git settings.
    if (profile_.git.settings == "user" && !profile_.env.set.contains("GIT_CONFIG_SYSTEM"))
      found.erase("GIT_CONFIG_SYSTEM");
    // What the broker's environment or an unreadable file may hold is claimed if it is there.
    Strings names;
    names.reserve(found.size());
    for (const auto& [name, what] : found) names.push_back(name);
    for (const auto& [name, key] : VariableSources(review_, plan_, names, names)) {
      const auto entry = found.extract(name);
      const std::string what = entry ? entry.mapped() : "absent";
      Add("variables", name, IsKeyOfPlaceholder(profile_, key) ? "a placeholder" : "a value", what);
    }
    for (const auto& [name, what] : found) Add("variables", name, "absent", what);
  }

  void Agent() {
    using Mode = policy::SshAgent::Mode;
    const policy::SshAgent& agent = profile_.ssh_agent;
    Add("agent", "its socket", Presence(agent.mode != Mode::kOff),
        Presence(seen_.contains("agent")));
    if (agent.mode != Mode::kFilter) return;
    std::set<std::string> granted(agent.fingerprints.begin(), agent.fingerprints.end());
    for (const std::string& key : plan_.agent.keys) granted.insert(SshFingerprint(key));
    std::set<std::string> unseen = granted;
    const std::string reply = absl::HexStringToBytes(One("agent"));
    WireReader reader(reply);
    reader.Byte();
    for (uint32_t left = reader.Uint32(); left > 0 && reader.ok(); --left) {
      const absl::string_view blob = reader.String();
      reader.String();
      const std::optional<SshKey> key = ParseKey(blob);
      const std::string name = SshFingerprint(key ? key->plain : blob);
      Add("agent", name, Presence(granted.contains(name)), "present");
      unseen.erase(name);
    }
    for (const std::string& name : unseen) review_.Skip("key " + name + ": the agent lacks it");
    review_.Skip("what the agent signs: nothing is signed");
  }

  std::string Access(const std::string& path) const {
    return Is(path, "writable") ? "writable" : "read-only";
  }

  void Mounts() {
    const auto points = MountPoints(One("mounts"));
    for (const Mount& mount : plan_.mounts) {
      const std::string& at = mount.target;
      if (mount.kind == MountKind::kDirectory) continue;
      // A later mount may lie on top of it.
      const bool on_top = MountAt(plan_.mounts, at) == &mount;
      const std::string access = IsWritable(plan_, at) ? "writable" : "read-only";
      const auto compare = [&](const std::string& claimed, const std::string& found) {
        Add(mount.kind == MountKind::kHide ? "hidden" : "mounts", at, claimed,
            Exists(at) ? found : "absent");
      };
      if (!on_top && mount.kind != MountKind::kBind) continue;
      const auto point = points.find(at);
      const bool mounted = point != points.end();
      if (mount.kind == MountKind::kBind) {
        if (!on_top && MountAt(plan_.mounts, at)->kind != MountKind::kPin &&
            MountAt(plan_.mounts, at)->kind != MountKind::kReadOnly) {
          continue;
        }
        // spawnd's own programs are the broker's, which may be installed elsewhere.
        const bool same =
            mount.public_only || mount.brokers || !on_top || !mount.id || Is(at, IdText(*mount.id));
        compare(access, same ? Access(at) : "another file");
        if (mount.public_only) {
          Add("protected", kShadow, "absent",
              Presence(Is(kShadow, "readable") && !Is(kShadow, "empty")));
        }
      } else if (mount.kind == MountKind::kState || mount.kind == MountKind::kTmpfs) {
        const bool kept = mounted && point->second != "/";
        compare(access + (mount.kind == MountKind::kState ? ", kept" : ", private"),
                Access(at) + (kept ? ", kept" : ", private"));
      } else if (mount.kind == MountKind::kHide) {
        compare("hidden", mounted && Is(at, "empty") ? "hidden" : "visible");
      } else if (mount.kind == MountKind::kReadOnly) {
        compare("read-only", Access(at));
      } else if (mount.kind == MountKind::kPin) {
        compare("pinned", mounted ? "pinned" : "not pinned");
      } else {
        compare("present", "present");
      }
    }
    if (!InContainer()) Add("mounts", "/", "read-only", Access("/"));
  }

  // The default depends on the broker's machine, so only its bound is claimed.
  void Sizes() {
    const std::optional<uint64_t> limit = profile_.limits.tmp_bytes;
    const uint64_t most = (limit.value_or(policy::kDefaultTmpBytes) + getpagesize() - 1) / 1024;
    const std::string claimed =
        absl::StrCat("at most ", limit.value_or(policy::kDefaultTmpBytes) >> 10, "K");
    const std::string mountinfo = One("mounts");
    for (const absl::string_view line : absl::StrSplit(mountinfo, '\n')) {
      const Strings fields = absl::StrSplit(line, ' ');
      const Mount* mount = fields.size() > 4 ? MountAt(plan_.mounts, fields[4]) : nullptr;
      const bool own = mount != nullptr && mount->kind == MountKind::kTmpfs && mount->writable &&
                       mount->target == fields[4];
      if (!own && (fields.size() <= 4 || fields[4] != "/dev/shm" || fields[3] != "/" ||
                   (mount != nullptr && mount->kind == MountKind::kBind))) {
        continue;
      }
      uint64_t size = 0;
      for (absl::string_view option : absl::StrSplit(fields.back(), ',')) {
        if (absl::ConsumePrefix(&option, "size=") && absl::ConsumeSuffix(&option, "k") &&
            !absl::SimpleAtoi(option, &size))
          size = 0;
      }
      Add("limits", "the size of " + fields[4], claimed,
          size == 0      ? "unbounded"
          : size <= most ? claimed
                         : absl::StrCat(size, "K"));
    }
  }

  void Processes() {
    const std::string claimed = absl::StrCat("at most ", MostProcesses(profile_));
    const std::string found = One("processes");
    // The probe sees the kernel's bound for a user, but not that of a cgroup above its own.
    if (found == "untried" &&
        (profile_.limits.processes || InContainer() || plan_.access.worker.uid == 0)) {
      return review_.Skip("the number of processes: too many to start");
    }
    Add("limits", "the number of processes", claimed, found == "within" ? claimed : "more");
  }

  // The number at `index` in a file of the sandbox's cgroup. "max" is none.
  std::optional<double> CgroupNumber(const char* file, size_t index = 0) const {
    const Strings words = Words(One(file));
    double number = 0;
    if (index >= words.size() || !absl::SimpleAtod(words[index], &number)) return std::nullopt;
    return number;
  }

  void Bound(const char* key, double most, std::optional<double> found, const char* unit) {
    if (!found && InContainer())
      return review_.Skip(absl::StrCat(key, ": the container shows no cgroup v2"));
    const std::string claimed = absl::StrCat("at most ", most, unit);
    // An engine rounds.
    Add("limits", key, claimed,
        !found                   ? "unbounded"
        : *found <= most * 1.001 ? claimed
                                 : absl::StrCat(*found, unit));
  }

  void Resources() {
    const policy::Limits& limits = profile_.limits;
    if (limits.memory_bytes) {
      constexpr double kMebibyte = 1 << 20;
      const std::optional<double> bytes = CgroupNumber("memory.max");
      Bound("limits.memory", static_cast<double>(*limits.memory_bytes) / kMebibyte,
            bytes ? std::optional(*bytes / kMebibyte) : std::nullopt, "M");
    }
    if (limits.cpus) {
      const std::optional<double> quota = CgroupNumber("cpu.max");
      const std::optional<double> period = CgroupNumber("cpu.max", 1);
      Bound("limits.cpus", *limits.cpus,
            quota && period ? std::optional(*quota / *period) : std::nullopt, "");
    }
  }

  // The git guard chooses these as it goes, and pins the directories above them. No plan has them.
  std::set<std::string> GuardsCovers() const {
    std::set<std::string> covers;
    for (const auto& [point, root] : MountPoints(One("mounts"))) {
      const bool likely =
          absl::StrContains(point + "/", "/.git/") || Basename(point).starts_with(".env");
      for (const policy::Resolved& tree : plan_.guard.trees) {
        for (std::string path = point; likely && path != tree.path && IsWithin(path, tree.path);
             path = Dirname(path))
          covers.insert(path);
      }
    }
    return covers;
  }

  void OtherMounts() {
    const std::set<std::string> guards = GuardsCovers();
    if (!guards.empty()) review_.Skip("the git guard's other covers, in .git and on env files");
    const auto hosts = MountPoints(ReadFile("/proc/self/mountinfo", 16 << 20).value_or(""));
    for (const auto& [point, root] : MountPoints(One("mounts"))) {
      if (point == "/" || IsWithin(point, "/proc") || guards.contains(point) ||
          ListHas(
              "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/pts /dev/shm",
              point)) {
        continue;
      }
      if (InContainer() && (IsWithin(point, "/dev") || IsWithin(point, "/sys") ||
                            ListHas("/etc/hosts /etc/hostname /etc/resolv.conf /run/.containerenv "
                                    "/run/secrets /run/spawnd/.control",
                                    point))) {
        continue;
      }
      if (point == kGitSettings && profile_.git.settings == "user") continue;
      const auto explains = [&, &point = point](const Mount& mount) {
        // A bind brings along what the host has mounted inside its source.
        return mount.target == point ||
               (mount.kind == MountKind::kBind && IsWithin(point, mount.target) &&
                hosts.contains(Rebase(point, mount.target, mount.source)));
      };
      if (absl::c_any_of(plan_.mounts, explains)) continue;
      if (point == "/sys/fs/cgroup" && (profile_.limits.memory_bytes || profile_.limits.cpus))
        continue;
      Add("mounts", point, "no mount", "a mount");
    }
    if (InContainer()) review_.Skip("the image's files, and the engine's own mounts");
  }

  void Privileges() {
    std::map<std::string, std::string> status;
    const std::string text = One("status");
    for (const absl::string_view line : absl::StrSplit(text, '\n')) {
      if (const Strings words = Words(line); words.size() > 1) status[words[0]] = words[1];
    }
    for (const std::string& set : Words("CapInh CapPrm CapEff CapBnd CapAmb")) {
      Add("privileges", set, std::string(16, '0'), status[set + ":"]);
    }
    Add("privileges", "no_new_privs", "1", status["NoNewPrivs:"]);
    Add("privileges", "seccomp mode", "2", status["Seccomp:"]);
    if (!InContainer())
      Add("privileges", "uid", absl::StrCat(plan_.access.worker.uid), status["Uid:"]);
  }

  // From the lists, and not from the compiled filter, which is what is being tested.
  bool Claims(const sandbox::ProbeCall& call) const {
    const std::string name = call.name;
    const auto names = [&name](const Strings& list) {
      const auto has = [&list](const std::string& word) {
        return absl::c_linear_search(list, word);
      };
      return has(name) || (has("@debug") && ListHas(sandbox::kDebugCalls, name)) ||
             (has("@nested") && (ListHas(sandbox::kNestedCalls, name) || name == "unshare"));
    };
    const mode_t forbidden = plan_.forbidden_mode_bits;
    if ((forbidden & call.mode) != 0 || (forbidden != 0 && name == "io_uring_setup")) return false;
    return !names(profile_.syscalls.deny) &&
           (names(profile_.syscalls.allow) || ListHas(sandbox::kOrdinaryCalls, name));
  }

  void Calls() {
    Strings found = All("call");
    found.resize(std::size(sandbox::kProbeCalls));
    std::set<std::string> untried(profile_.syscalls.allow.begin(), profile_.syscalls.allow.end());
    untried.insert(profile_.syscalls.deny.begin(), profile_.syscalls.deny.end());
    auto next = found.begin();
    for (const sandbox::ProbeCall& call : sandbox::kProbeCalls) {
      const std::string& verdict = *next++;
      const std::string name = absl::StrCat(call.name, call.mode == S_ISUID   ? " to setuid"
                                                       : call.mode == S_ISGID ? " to setgid"
                                                                              : "");
      untried.erase(call.name);
      if (verdict == "refused" && call.IsRefused()) {
        review_.Skip("system call " + name + ": it is refused outside the sandbox too");
      } else if (verdict == "refused" && InContainer() && Claims(call)) {
        review_.Skip("system call " + name + ": the engine's filter may be what refuses it");
      } else {
        Add("syscalls", name, Claims(call) ? "allowed" : "refused", verdict);
      }
    }
    for (const std::string& name : untried) {
      if (!name.starts_with('@')) review_.Skip("system call " + name + ": the probe has no test");
    }
  }

  void Network(int listener_port, bool tried_proxy) {
    using Mode = policy::Network::Mode;
    const policy::Network& network = profile_.network;
    const bool shared = network.mode == Mode::kHost;
    const bool proxy = network.mode == Mode::kProxy;
    Add("network", "a listener on the host's loopback", shared ? "reachable" : "unreachable",
        One("listener", "unreachable"));
    if (shared || seen_.contains("listener")) return;
    const Strings listed = All("interface");
    Add("network", "interfaces", "lo",
        absl::StrJoin(std::set<std::string>(listed.begin(), listed.end()), ", "));
    std::set<int> claimed(network.local_ports.begin(), network.local_ports.end());
    if (proxy) claimed.insert(kProxyPort);
    std::set<int> found;
    const std::string table = One("tcp");
    for (const absl::string_view line : absl::StrSplit(table, '\n')) {
      const Strings words = Words(line);
      int port = 0;
      if (words.size() > 3 && words[3] == "0A" &&
          absl::SimpleHexAtoi(words[1].substr(words[1].find(':') + 1), &port)) {
        found.insert(port);
      }
    }
    const auto text = [](const std::set<int>& ports) {
      return ports.empty() ? "none" : absl::StrJoin(ports, ", ");
    };
    Add("network", "listening ports", text(claimed), text(found));
    if (!proxy) return;
    review_.Skip("whether the allowed hosts answer: none is contacted");
    if (!tried_proxy) return review_.Skip("this sandbox's proxy: it might ask the approvers");
    if (KeyThatOpens(profile_, "made-up.invalid", 443) == nullptr) {
      Add("network", "the proxy's answer for a made-up name", "403", One("proxy", "none"));
    }
    if (KeyThatOpens(profile_, "127.0.0.1", listener_port) == nullptr) {
      Add("network", "the proxy's answer for that listener", "403",
          One("proxied listener", "none"));
    }
  }

  const policy::Review& review_;
  const policy::SpawnPlan& plan_;
  const policy::Profile& profile_;
  const Observations& seen_;
  std::vector<Comparison> all_;
};

}  // namespace

Strings WhatToProbe(const policy::Review& review, const policy::SpawnPlan& plan) {
  if (policy::BackendOf(plan.access.profile).remote) return {};
  std::set<std::string> paths = {"/", kShadow, kBrokerSocket};
  for (const Mount& mount : plan.mounts) paths.insert(mount.target);
  for (const auto& [path, id] : ProtectedFiles(review, plan)) paths.insert(path);
  for (const policy::Resolved& file : GuardedFiles(review, plan)) paths.insert(file.path);
  paths.insert(absl::StrCat("processes=", MostProcesses(plan.access.profile)));
  return {paths.begin(), paths.end()};
}

std::vector<Comparison> Compare(const policy::Review& review, const policy::SpawnPlan& plan,
                                const Observations& seen, int listener_port, bool tried_proxy) {
  return Comparer(review, plan, seen).Run(listener_port, tried_proxy);
}

}  // namespace spawnd::cli
