#ifndef SPAWND_POLICY_SCHEMA_H_
#define SPAWND_POLICY_SCHEMA_H_

#include <vector>

#include "policy/document.h"
#include "policy/policy.h"

// Every key that a policy may hold.
namespace spawnd::policy {

struct TopLevel {
  std::vector<Value> includes;
  std::vector<Value> profiles;
};

TopLevel ReadTopLevel(const Value& root, bool is_main_file);

// Reads `table` over `profile`, which holds what it inherits.
void ReadProfile(const Value& table, Profile& profile);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_SCHEMA_H_
