#include "policy/model/parse/names.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

// The next one means "no id" to the kernel.
constexpr int64_t kMaxId = 0xfffffffe;

std::string NoSuch(absl::string_view kind, const std::string& name) {
  return absl::StrCat("there is no ", kind, " ", Quoted(name),
                      "; correct the name, or write a number with no quotes");
}

}  // namespace

Names::Names(const std::vector<Value>& profiles, bool complete, const LoadOptions& options,
             PolicyInputs& inputs)
    : inputs_(inputs), complete_(complete), system_(options.system), offline_(options.offline) {
  for (const Value& table : profiles) profiles_.insert(table.key());
}

Strings Names::ProfilePatterns(const Value& list, bool defined) const {
  Strings patterns;
  for (const Value& item : list.Items()) {
    const std::optional<std::string> text = item.String();
    if (!text) continue;
    if (!IsProfileName(absl::StrReplaceAll(*text, {{"*", "x"}}))) {
      item.Fail(R"(expected a profile's name, in which "*" stands for any run of characters)");
    } else if (defined && complete_ && !absl::StrContains(*text, '*') &&
               !profiles_.contains(*text)) {
      item.Fail(absl::StrCat("there is no profile ", Quoted(*text), "; define or include it"));
    } else {
      patterns.push_back(*text);
    }
  }
  return patterns;
}

std::optional<uid_t> Names::UserId(const Value& item) {
  const std::optional<NameOrId> user = ReadNameOrId(item);
  if (!user) return std::nullopt;
  if (const uint32_t* uid = std::get_if<uint32_t>(&*user)) return *uid;
  if (const std::optional<Account>& account = User(*user)) return account->uid;
  return item.Fail(NoSuch("user", std::get<std::string>(*user)));
}

std::optional<gid_t> Names::GroupId(const Value& item) {
  const std::optional<NameOrId> group = ReadNameOrId(item);
  if (!group) return std::nullopt;
  if (const uint32_t* gid = std::get_if<uint32_t>(&*group)) return *gid;
  const auto [entry, is_new] = groups_.try_emplace(std::get<std::string>(*group));
  if (is_new) entry->second = offline_ ? ImaginedGroup(entry->first) : inputs_.Group(entry->first);
  if (!entry->second) item.Fail(NoSuch("group", entry->first));
  return entry->second;
}

std::vector<uid_t> Names::Users(const Value& list) {
  std::vector<uid_t> uids;
  for (const Value& item : list.Items()) {
    if (const std::optional<uid_t> uid = UserId(item)) uids.push_back(*uid);
  }
  return uids;
}

std::vector<gid_t> Names::Groups(const Value& list) {
  std::vector<gid_t> gids;
  for (const Value& item : list.Items()) {
    if (const std::optional<gid_t> gid = GroupId(item)) gids.push_back(*gid);
  }
  return gids;
}

std::optional<Account> Names::RunAs(const Value& value) {
  if (!system_) {
    return value.Fail(
        "only a system broker can run workers as another user; remove it, or use --system");
  }
  const std::optional<NameOrId> user = ReadNameOrId(value);
  if (!user) return std::nullopt;
  const std::optional<Account>& account = User(*user);
  if (!account) {
    const std::string* name = std::get_if<std::string>(&*user);
    return value.Fail(name != nullptr ? NoSuch("user", *name)
                                      : "there is no user with this uid; create the account");
  }
  if (account->name.empty()) {
    return value.Fail("too many open files or too little memory to look this user up; try again");
  }
  if (account->uid == 0) return value.Fail("a worker never runs as root; name another user");
  return account;
}

std::optional<NameOrId> Names::ReadNameOrId(const Value& value) {
  if (value.IsString()) return value.String();
  const std::optional<int64_t> id = value.Integer();
  if (id && *id >= 0 && *id <= kMaxId) return static_cast<uint32_t>(*id);
  return value.Fail(absl::StrCat("expected a name in quotes, or a number from 0 to ", kMaxId));
}

const std::optional<Account>& Names::User(const NameOrId& user) {
  const auto [entry, is_new] = users_.try_emplace(user);
  const auto imagine = [](const auto& key) { return ImaginedUser(absl::StrCat(key)); };
  if (is_new) entry->second = offline_ ? std::visit(imagine, user) : inputs_.User(user);
  return entry->second;
}

}  // namespace spawnd::policy
