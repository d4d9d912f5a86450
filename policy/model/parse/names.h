#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "policy/model/parse/document.h"
#include "policy/model/parse/load.h"
#include "policy/model/policy.h"

namespace spawnd::policy {

// Reads the values that refer to a profile, a user or a group, as values.h reads the others.
class Names {
 public:
  // `complete` is false if some file could not be read, so that a missing profile may be no
  // mistake.
  Names(const std::vector<Value>& profiles, bool complete, const LoadOptions& options,
        PolicyInputs& inputs);

  bool complete() const { return complete_; }

  Strings ProfilePatterns(const Value& list, bool defined = true) const;
  std::vector<uid_t> Users(const Value& list);
  std::vector<gid_t> Groups(const Value& list);
  // One entry of such a list.
  std::optional<uid_t> UserId(const Value& item);
  std::optional<gid_t> GroupId(const Value& item);
  std::optional<Account> RunAs(const Value& value);

 private:
  static std::optional<NameOrId> ReadNameOrId(const Value& value);
  const std::optional<Account>& User(const NameOrId& user);

  PolicyInputs& inputs_;
  std::set<std::string> profiles_;
  bool complete_;
  bool system_;
  bool offline_;
  // Each is looked up once: the user database may be on the network.
  std::map<NameOrId, std::optional<Account>> users_;
  std::map<std::string, std::optional<gid_t>> groups_;
};

}  // namespace spawnd::policy
