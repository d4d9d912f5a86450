#include "sandbox/seccomp.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <cstring>
#include <memory>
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
  for (const Rule& rule : rules) RETURN_IF_ERROR(Add(filter.get(), rule));
  return Export(filter.get());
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
