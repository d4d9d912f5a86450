#pragma once

#include <optional>
#include <vector>

#include "policy/model/keys/key.h"
#include "policy/model/parse/document.h"
#include "policy/model/parse/names.h"
#include "policy/model/policy.h"

// The shape of a policy file. A profile's keys come from the table of keys.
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

// Reads a profile's keys from the top of a ceiling, and passes over `version` and `brokers`.
void ReadCeilingKeys(const Value& root, Names& names, Profile& profile);

// Why a ceiling cannot have this key, or null.
const char* WhyNoBound(const Key& key);

}  // namespace spawnd::policy
