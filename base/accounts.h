#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

// The user database. A look-up may block, if that is on the network.
namespace spawnd {

struct Account {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;  // Supplementary, sorted.
  std::string name;  // Empty if the database could not be read for want of descriptors or memory.
  std::string group_name;
  std::string home;  // Empty if it has none.
  bool operator==(const Account&) const = default;
};

// The names and home of these ids, with made-up names where the database has none, and no groups.
Account LookUpAccount(uid_t uid, gid_t gid);

// A user's account, with the groups that a login would have.
std::optional<Account> FindUser(const std::string& name);
std::optional<Account> FindUser(uid_t uid);

std::optional<gid_t> FindGroup(const std::string& name);

// Whether `gid` is the user's primary group, has the user's name and lists nobody else.
bool IsPrivateGroup(uid_t uid, gid_t gid);

}  // namespace spawnd
