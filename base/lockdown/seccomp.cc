#include "base/lockdown/seccomp.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <bit>
#include <cstring>
#include <memory>
#include <set>
#include <utility>

#include "base/files.h"
#include "base/lockdown/lockdown.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::sandbox {
namespace {

constexpr size_t kMaxProgramBytes = BPF_MAXINSNS * sizeof(sock_filter);
constexpr uint32_t kNoSuchCall = SCMP_ACT_ERRNO(ENOSYS);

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

// libseccomp returns a negated errno.
absl::Status Checked(int result, absl::string_view what) {
  if (result >= 0) return absl::OkStatus();
  return absl::ErrnoToStatus(-result, absl::StrCat("cannot build the system-call filter: ", what));
}

absl::StatusOr<int> KnownNumber(const std::string& call) {
  if (const int number = SystemCallNumber(call); number != __NR_SCMP_ERROR) return number;
  return absl::InvalidArgumentError(absl::StrCat("unknown system call ", Quoted(call)));
}

absl::StatusOr<std::string> Export(scmp_filter_ctx filter) {
  const UniqueFd file(memfd_create("filter", MFD_CLOEXEC));
  RETURN_IF_ERROR(Check(file.get(), "cannot create a file for the system-call filter"));
  RETURN_IF_ERROR(Checked(seccomp_export_bpf(filter, file.get()), "export"));
  RETURN_IF_ERROR(Check(lseek(file.get(), 0, SEEK_SET), "cannot read the system-call filter"));
  return ReadAll(file.get(), kMaxProgramBytes);
}

using Code = std::vector<sock_filter>;

// What to run for the calls from each number up to the next. No code stands for libseccomp's.
using Ranges = std::map<uint32_t, Code>;

sock_filter Load(size_t offset) {
  return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(offset));
}
sock_filter Return(uint32_t action) { return BPF_STMT(BPF_RET | BPF_K, action); }
sock_filter Skip(size_t count) { return BPF_STMT(BPF_JMP | BPF_JA, static_cast<uint32_t>(count)); }

// libseccomp has no masked "not equal", and spelling one out takes it a hundred instructions.
Code Choose(const Choice& choice) {
  static_assert(std::endian::native == std::endian::little);
  Code code = {Load(offsetof(seccomp_data, args) + sizeof(uint64_t) * choice.argument),
               BPF_STMT(BPF_ALU | BPF_AND | BPF_K, choice.mask)};
  auto left = static_cast<uint8_t>(choice.values.size());
  for (const uint32_t value : choice.values) {
    code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, left, 0));
    --left;
  }
  code.insert(code.end(), {Return(choice.other), Return(choice.listed)});
  return code;
}

Ranges ToRanges(const std::map<uint32_t, Code>& calls) {
  Ranges ranges = {{0, {Return(kNoSuchCall)}}};
  for (const auto& [number, code] : calls) {
    ranges[number] = code;
    ranges[number + 1] = {Return(kNoSuchCall)};
  }
  const auto only_returns = [](const Code& code) { return code.size() == 1; };
  for (auto range = std::next(ranges.begin()); range != ranges.end();) {
    const Code& before = std::prev(range)->second;
    const bool same =
        only_returns(before) && only_returns(range->second) && before[0].k == range->second[0].k;
    range = same ? ranges.erase(range) : std::next(range);
  }
  return ranges;
}

// A binary search for the call's number, with `after` instructions between it and libseccomp's.
Code Search(Ranges::const_iterator first, ptrdiff_t count, size_t after) {
  if (count == 1) return first->second.empty() ? Code{Skip(after)} : first->second;
  const auto middle = std::next(first, count / 2);
  const Code upper = Search(middle, count - count / 2, after);
  const Code lower = Search(first, count / 2, after + upper.size());
  const auto length = static_cast<uint8_t>(lower.size());
  Code code = {BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, middle->first, length, 0)};
  if (length != lower.size()) {
    code = {BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, middle->first, 0, 1), Skip(lower.size())};
  }
  code.insert(code.end(), lower.begin(), lower.end());
  code.insert(code.end(), upper.begin(), upper.end());
  return code;
}

// The kernel compiles a filter at each spawn, and tries it on every number. libseccomp would test
// some 300 numbers one by one, so this finds the call by ranges, and leaves it only the conditions.
std::string Dispatch(const std::map<uint32_t, Code>& calls) {
  Code code = {Load(offsetof(seccomp_data, arch)),
               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, seccomp_arch_native(), 1, 0),
               Return(kNoSuchCall), Load(offsetof(seccomp_data, nr))};
  const Ranges ranges = ToRanges(calls);
  const Code search = Search(ranges.begin(), std::ssize(ranges), 0);
  code.insert(code.end(), search.begin(), search.end());
  return {reinterpret_cast<const char*>(code.data()), code.size() * sizeof(sock_filter)};
}

}  // namespace

// __NR_SCMP_ERROR for an unknown name, and another negative number for another architecture's call.
int SystemCallNumber(const std::string& name) {
  for (const auto& [recent, number] : kRecentCalls) {
    if (recent == name) return number;
  }
  if (name.find('\0') != std::string::npos) return __NR_SCMP_ERROR;
  return seccomp_syscall_resolve_name(name.c_str());
}

bool IsSystemCall(const std::string& name) { return SystemCallNumber(name) != __NR_SCMP_ERROR; }

absl::StatusOr<std::string> CompileRules(const std::vector<Rule>& rules, const Choices& choices) {
  constexpr uint32_t kBinaryTree = 2;
  const std::unique_ptr<void, void (*)(void*)> filter(seccomp_init(kNoSuchCall), seccomp_release);
  if (filter == nullptr) return absl::InternalError("cannot start a system-call filter");
  RETURN_IF_ERROR(
      Checked(seccomp_attr_set(filter.get(), SCMP_FLTATR_ACT_BADARCH, kNoSuchCall), "other ABIs"));
  RETURN_IF_ERROR(
      Checked(seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_OPTIMIZE, kBinaryTree), "layout"));
  std::map<std::string, size_t> counts;
  for (const Rule& rule : rules) ++counts[rule.call];
  std::map<uint32_t, Code> calls;
  for (const Rule& rule : rules) {
    ASSIGN_OR_RETURN(const int number, KnownNumber(rule.call));
    if (number < 0) continue;
    Code& code = calls[number];
    if (rule.conditions.empty() && counts[rule.call] == 1) {
      code = {Return(rule.action)};
      continue;
    }
    RETURN_IF_ERROR(Checked(seccomp_rule_add_array(filter.get(), rule.action, number,
                                                   rule.conditions.size(), rule.conditions.data()),
                            rule.call));
  }
  for (const auto& [call, choice] : choices) {
    ASSIGN_OR_RETURN(const int number, KnownNumber(call));
    if (number < 0 || choice.values.size() > UINT8_MAX ||
        !calls.emplace(number, Choose(choice)).second) {
      return absl::InternalError(absl::StrCat("the filter has a bad choice for ", call));
    }
  }
  ASSIGN_OR_RETURN(const std::string rest, Export(filter.get()));
  return Dispatch(calls) + rest;
}

absl::StatusOr<std::string> CompileFilter(const std::vector<std::string>& allowed) {
  std::vector<Rule> rules;
  rules.reserve(allowed.size());
  for (const std::string& call : std::set(allowed.begin(), allowed.end())) rules.push_back({call});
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
