#ifndef SPAWND_POLICY_SCHEMA_H_
#define SPAWND_POLICY_SCHEMA_H_

#include <optional>
#include <vector>

#include "policy/document.h"
#include "policy/names.h"
#include "policy/policy.h"

// Every key that a policy may hold.
namespace spawnd::policy {

struct TopLevel {
  std::vector<Value> includes;
  std::optional<Value> callers;
  std::vector<Value> profiles;
};

TopLevel ReadTopLevel(const Value& root, bool is_main_file);

std::vector<CallerRule> ReadCallers(const Value& list, Names& names);

// Reads `table` over `profile`, which holds what it inherits.
void ReadProfile(const Value& table, Names& names, Profile& profile);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_SCHEMA_H_
