#include "base/confine/helper.h"

#include <sys/prctl.h>

#include "base/lockdown/lockdown.h"
#include "base/status.h"

namespace spawnd::sandbox {

std::vector<Rule> Allow(std::initializer_list<const char*> calls) {
  std::vector<Rule> rules;
  for (const char* call : calls) rules.push_back({call});
  return rules;
}

scmp_arg_cmp ArgumentIs(unsigned argument, int value) {
  return {argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, static_cast<uint32_t>(value)};
}

absl::Status ConfineHelper(const std::vector<Rule>& rules) {
  RETURN_IF_ERROR(Check(prctl(PR_SET_DUMPABLE, 0), "cannot turn core dumps off"));
  ASSIGN_OR_RETURN(const std::string filter, CompileRules(rules));
  RETURN_IF_ERROR(DropCapabilities());
  RETURN_IF_ERROR(ForbidFileAccess());
  return InstallFilter(filter);
}

}  // namespace spawnd::sandbox
