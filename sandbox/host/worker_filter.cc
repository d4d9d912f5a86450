#include "sandbox/host/worker_filter.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/sched.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_split.h"
#include "base/daemon/mutex.h"
#include "base/lockdown/seccomp.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/host/system_calls.h"

namespace spawnd::sandbox {
namespace {

using Names = std::set<std::string>;
using Rules = std::vector<Rule>;

constexpr char kDebug[] = "@debug";
constexpr char kNested[] = "@nested";
constexpr uint32_t kAllow = SCMP_ACT_ALLOW;
constexpr uint32_t kNotPermitted = SCMP_ACT_ERRNO(EPERM);
constexpr uint32_t kNoSuchFamily = SCMP_ACT_ERRNO(EAFNOSUPPORT);

Names Split(const char* list) { return absl::StrSplit(list, ' '); }

scmp_arg_cmp Masked(unsigned argument, uint32_t mask, uint32_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

void AddNamespaceChoices(Choices& choices, bool nested) {
  constexpr uint32_t kFlags = CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS |
                              CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;
  choices["clone"] = {0, nested ? 0 : kFlags, {0}, kAllow, kNotPermitted};
  // In clone's flags this bit belongs to the exit signal, so only unshare can ask for it.
  choices["unshare"] = {0, nested ? 0 : kFlags | CLONE_NEWTIME, {0}, kAllow, kNotPermitted};
}

// These compare all 64 bits. That is safe here, because stray high bits can only cause a refusal.
void AddSocketRules(Rules& rules) {
  for (uint64_t family = 0; family < AF_NETLINK; ++family) {
    const bool usual = family == AF_UNIX || family == AF_INET || family == AF_INET6;
    rules.push_back({"socket", usual ? kAllow : kNoSuchFamily, {{0, SCMP_CMP_EQ, family}}});
  }
  const scmp_arg_cmp netlink = {0, SCMP_CMP_EQ, AF_NETLINK};
  rules.push_back({"socket", kAllow, {netlink, {2, SCMP_CMP_EQ, NETLINK_ROUTE}}});
  rules.push_back({"socket", kNoSuchFamily, {netlink, {2, SCMP_CMP_NE, NETLINK_ROUTE}}});
  rules.push_back({"socket", kNoSuchFamily, {{0, SCMP_CMP_GT, AF_NETLINK}}});
  rules.push_back({"socketpair", kAllow, {{0, SCMP_CMP_EQ, AF_UNIX}}});
  rules.push_back({"socketpair", kNoSuchFamily, {{0, SCMP_CMP_NE, AF_UNIX}}});
}

Choice PersonalityChoice(bool debug) {
  constexpr uint32_t kQuery = UINT32_MAX;
  return {.values = {PER_LINUX, PER_LINUX32, UNAME26, uint32_t{UNAME26} | PER_LINUX32, kQuery},
          .listed = kAllow,
          .other = debug ? kAllow : kNotPermitted};
}

// Takes the calls that can give a file a mode out of `actions`, and allows them only without
// `bits`. A mount's nosuid holds only inside the sandbox.
void ForbidSetIds(mode_t bits, std::map<std::string, uint32_t>& actions, Rules& rules) {
  constexpr int kAlways = -1;
  constexpr uint32_t kTemporary = O_TMPFILE & ~O_DIRECTORY;
  // The call, the argument that holds the mode, and the one whose flags say if it counts.
  constexpr std::tuple<const char*, unsigned, int> kCalls[] = {
      {"chmod", 1, kAlways},     {"fchmod", 1, kAlways}, {"fchmodat", 2, kAlways},
      {"fchmodat2", 2, kAlways}, {"creat", 1, kAlways},  {"mknod", 1, kAlways},
      {"mknodat", 2, kAlways},   {"open", 2, 1},         {"openat", 3, 2}};
  for (const auto& [call, mode, flags] : kCalls) {
    const auto found = actions.find(call);
    if (found == actions.end() || found->second != kAllow) continue;
    actions.erase(found);
    // libseccomp cannot put conditions on a call that it does not know. Programs fall back.
    if (call == std::string("fchmodat2")) continue;
    std::vector<std::vector<scmp_arg_cmp>> creating = {{}};
    if (flags != kAlways) {
      rules.push_back({call, kAllow, {Masked(flags, O_CREAT | kTemporary, 0)}});
      creating = {{Masked(flags, O_CREAT, O_CREAT)}, {Masked(flags, kTemporary, kTemporary)}};
    }
    for (const std::vector<scmp_arg_cmp>& when : creating) {
      const auto add = [&, name = call](uint32_t action, scmp_arg_cmp condition) {
        rules.push_back({name, action, when});
        rules.back().conditions.push_back(condition);
      };
      add(kAllow, Masked(mode, bits, 0));
      for (const uint32_t bit : {S_ISUID, S_ISGID}) {
        if ((bits & bit) != 0) add(kNotPermitted, Masked(mode, bit, bit));
      }
    }
  }
  // These keep the mode in memory, where a filter cannot look.
  actions.erase("openat2");
  actions.erase("io_uring_setup");
}

// For the other two users in its /etc/passwd, the kernel would say EINVAL. Programs expect EPERM.
void RefuseOtherUsers(std::map<std::string, uint32_t>& actions, Choices& choices) {
  constexpr std::pair<const char*, unsigned> kCalls[] = {
      {"chown", 1},    {"fchown", 1},    {"lchown", 1}, {"fchownat", 2}, {"setuid", 0},
      {"setreuid", 0}, {"setresuid", 0}, {"setgid", 0}, {"setregid", 0}, {"setresgid", 0}};
  for (const auto& [call, argument] : kCalls) {
    // Not every architecture has them all.
    if (seccomp_syscall_resolve_name(call) < 0 || actions[call] != kAllow) continue;
    actions.erase(call);
    choices[call] = {argument, UINT32_MAX, {0, 65534}, kNotPermitted, kAllow};
  }
}

absl::Status CheckNames(const Names& allow, const Names& deny) {
  for (const Names* names : {&allow, &deny}) {
    for (const std::string& name : *names) {
      if (name == kDebug || name == kNested || IsSystemCall(name)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("unknown system call ", Quoted(name),
                       ". Use a name from syscalls(2), @debug or @nested."));
    }
  }
  for (const std::string& name : Split(kKeyringCalls)) {
    if (!allow.contains(name)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        name, " cannot be allowed: keyrings are shared between sandboxes. Remove it from allow."));
  }
  for (const std::string& name : Split(kCheckedCalls)) {
    if (!allow.contains(name)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        name,
        " cannot be allowed by name: that would lift the checks on its arguments. Remove it "
        "from allow, or use @debug or @nested."));
  }
  return absl::OkStatus();
}

// Replaces the groups by the calls that they allow outright.
Names Expand(Names names) {
  if (names.erase(kDebug) != 0) names.merge(Split(kDebugCalls));
  if (names.erase(kNested) != 0) names.merge(Split(kNestedCalls));
  return names;
}

absl::StatusOr<std::string> Compile(const Names& allow, const Names& deny, mode_t forbidden_bits,
                                    bool one_user) {
  Rules rules;
  AddSocketRules(rules);
  Choices choices = {
      {"ioctl", {1, UINT32_MAX, {TIOCSTI, TIOCLINUX}, kNotPermitted, kAllow}},
      {"personality", PersonalityChoice(allow.contains(kDebug) && !deny.contains(kDebug))}};
  AddNamespaceChoices(choices, allow.contains(kNested) && !deny.contains(kNested));
  const Names denied = Expand(deny);
  std::erase_if(rules, [&](const Rule& rule) { return denied.contains(rule.call); });
  for (const std::string& call : denied) choices.erase(call);

  // Each line overrides those before it.
  std::map<std::string, uint32_t> actions;
  const auto set = [&actions](const Names& names, uint32_t action) {
    for (const std::string& name : names) actions[name] = action;
  };
  set(Split(kOrdinaryCalls), kAllow);
  for (const char* list : {kDebugCalls, kNestedCalls, kKeyringCalls, kPrivilegedCalls}) {
    set(Split(list), kNotPermitted);
  }
  set(Expand(allow), kAllow);
  set(denied, kNotPermitted);
  if (forbidden_bits != 0) ForbidSetIds(forbidden_bits, actions, rules);
  if (one_user && !allow.contains(kNested)) RefuseOtherUsers(actions, choices);
  for (const auto& [call, action] : actions) rules.push_back({call, action});
  return CompileRules(rules, choices);
}

}  // namespace

absl::StatusOr<std::string> WorkerFilter(const std::vector<std::string>& allow,
                                         const std::vector<std::string>& deny,
                                         mode_t forbidden_bits, bool one_user) {
  struct Cache {
    Mutex mutex;
    std::map<std::tuple<Names, Names, mode_t, bool>, std::string> programs ABSL_GUARDED_BY(mutex);
  };
  static auto* const cache = new Cache;

  const Names allowed(allow.begin(), allow.end());
  const Names denied(deny.begin(), deny.end());
  const std::tuple key(allowed, denied, forbidden_bits, one_user);
  const MutexLock lock(cache->mutex);
  if (const auto found = cache->programs.find(key); found != cache->programs.end()) {
    return found->second;
  }
  RETURN_IF_ERROR(CheckNames(allowed, denied));
  ASSIGN_OR_RETURN(std::string program, Compile(allowed, denied, forbidden_bits, one_user));
  return cache->programs[key] = std::move(program);
}

}  // namespace spawnd::sandbox
