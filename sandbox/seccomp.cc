#include "sandbox/seccomp.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <cstring>
#include <memory>
#include <set>
#include <utility>

#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/lockdown.h"

namespace spawnd::sandbox {
namespace {

constexpr size_t kMaxProgramBytes = BPF_MAXINSNS * sizeof(sock_filter);

// Calls that libseccomp 2.5 may not know. Their numbers are the same on x86-64 and arm64.
constexpr std::pair<absl::string_view, int> kRecentCalls[] = {
    {"cachestat", 451},         {"fchmodat2", 452},        {"map_shadow_stack", 453},
    {"futex_wake", 454},        {"futex_wait", 455},       {"futex_requeue", 456},
    {"statmount", 457},         {"listmount", 458},        {"lsm_get_self_attr", 459},
    {"lsm_set_self_attr", 460}, {"lsm_list_modules", 461}, {"mseal", 462},
    {"setxattrat", 463},        {"getxattrat", 464},       {"listxattrat", 465},
    {"removexattrat", 466},     {"open_tree_attr", 467},   {"file_getattr", 468},
    {"file_setattr", 469},
};

// __NR_SCMP_ERROR for an unknown name, and another negative number for another architecture's call.
int NumberOf(const std::string& name) {
  for (const auto& [recent, number] : kRecentCalls) {
    if (recent == name) return number;
  }
  if (name.find('\0') != std::string::npos) return __NR_SCMP_ERROR;
  return seccomp_syscall_resolve_name(name.c_str());
}

// libseccomp returns a negated errno.
absl::Status Checked(int result, absl::string_view what) {
  if (result >= 0) return absl::OkStatus();
  return absl::ErrnoToStatus(-result, absl::StrCat("cannot build the system-call filter: ", what));
}

absl::Status Add(scmp_filter_ctx filter, const Rule& rule) {
  const int number = NumberOf(rule.call);
  if (number == __NR_SCMP_ERROR) {
    return absl::InvalidArgumentError(absl::StrCat("unknown system call ", Quoted(rule.call)));
  }
  if (number < 0) return absl::OkStatus();
  return Checked(seccomp_rule_add_array(filter, rule.action, number, rule.conditions.size(),
                                        rule.conditions.data()),
                 rule.call);
}

absl::StatusOr<std::string> Export(scmp_filter_ctx filter) {
  const UniqueFd file(memfd_create("filter", MFD_CLOEXEC));
  RETURN_IF_ERROR(Check(file.get(), "cannot create a file for the system-call filter"));
  RETURN_IF_ERROR(Checked(seccomp_export_bpf(filter, file.get()), "export"));
  RETURN_IF_ERROR(Check(lseek(file.get(), 0, SEEK_SET), "cannot read the system-call filter"));
  return ReadAll(file.get(), kMaxProgramBytes);
}

// The calls that are allowed whatever their arguments, and that no other rule mentions.
std::set<int> PlainlyAllowed(const std::vector<Rule>& rules) {
  std::set<int> allowed;
  std::set<int> other;
  for (const Rule& rule : rules) {
    const bool plain = rule.action == SCMP_ACT_ALLOW && rule.conditions.empty();
    if (const int number = NumberOf(rule.call); number >= 0)
      (plain ? allowed : other).insert(number);
  }
  for (const int number : other) allowed.erase(number);
  return allowed;
}

// Instructions that allow `numbers`, a run at a time, and pass anything else on to what follows.
// libseccomp would test each of some 300 numbers, and loading that takes a millisecond per spawn.
std::string AllowRuns(const std::set<int>& numbers) {
  std::vector<sock_filter> runs = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const int first : numbers) {
    if (numbers.contains(first - 1)) continue;
    int last = first;
    while (numbers.contains(last + 1)) ++last;
    runs.push_back(BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, static_cast<uint32_t>(last), 2, 0));
    runs.push_back(BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, static_cast<uint32_t>(first), 0, 1));
    runs.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  // Another ABI's numbers mean other calls, so it skips the runs.
  std::vector<sock_filter> code = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, seccomp_arch_native(), 1, 0),
                                   BPF_STMT(BPF_JMP | BPF_JA, static_cast<uint32_t>(runs.size()))};
  code.insert(code.end(), runs.begin(), runs.end());
  return {reinterpret_cast<const char*>(code.data()), code.size() * sizeof(sock_filter)};
}

}  // namespace

bool IsSystemCall(const std::string& name) { return NumberOf(name) != __NR_SCMP_ERROR; }

absl::StatusOr<std::string> CompileRules(const std::vector<Rule>& rules) {
  constexpr uint32_t kNoSuchCall = SCMP_ACT_ERRNO(ENOSYS);
  constexpr uint32_t kBinaryTree = 2;
  const std::unique_ptr<void, void (*)(void*)> filter(seccomp_init(kNoSuchCall), seccomp_release);
  if (filter == nullptr) return absl::InternalError("cannot start a system-call filter");
  RETURN_IF_ERROR(
      Checked(seccomp_attr_set(filter.get(), SCMP_FLTATR_ACT_BADARCH, kNoSuchCall), "other ABIs"));
  RETURN_IF_ERROR(
      Checked(seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_OPTIMIZE, kBinaryTree), "layout"));
  const std::set<int> plain = PlainlyAllowed(rules);
  for (const Rule& rule : rules) {
    if (!plain.contains(NumberOf(rule.call))) RETURN_IF_ERROR(Add(filter.get(), rule));
  }
  ASSIGN_OR_RETURN(const std::string rest, Export(filter.get()));
  return AllowRuns(plain) + rest;
}

absl::StatusOr<std::string> CompileFilter(const std::vector<std::string>& allowed) {
  std::vector<Rule> rules;
  rules.reserve(allowed.size());
  for (const std::string& call : allowed) rules.push_back({call});
  return CompileRules(rules);
}

absl::Status InstallFilter(absl::string_view program) {
  if (program.empty() || program.size() > kMaxProgramBytes ||
      program.size() % sizeof(sock_filter) != 0) {
    return absl::InvalidArgumentError("the system-call filter is missing or malformed");
  }
  std::vector<sock_filter> code(program.size() / sizeof(sock_filter));
  memcpy(code.data(), program.data(), program.size());
  const sock_fprog header = {static_cast<uint16_t>(code.size()), code.data()};
  return Check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &header, 0, 0),
               "cannot install the system-call filter");
}

}  // namespace spawnd::sandbox
