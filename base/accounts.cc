#include "base/accounts.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/paths.h"
#include "base/status.h"
#include "spawnd/unique_fd.h"

namespace spawnd {
namespace {

constexpr size_t kMaxEntryBytes = 16 << 20;

// One entry from a function such as getpwuid_r, with the text that it points into.
template <typename Entry>
class Found {
 public:
  template <typename Key>
  Found(int (*look_up)(Key, Entry*, char*, size_t, Entry**), Key key) {
    Ask(look_up, key);
    if (found_ != nullptr) return;
    // The C library passes over a database that it cannot open, and the next one then denies the
    // entry. So "none" counts only when said twice, with a descriptor to spare in between.
    if (!UniqueFd(open("/", O_PATH | O_CLOEXEC)).valid()) error_ = errno;
    if (!unread()) Ask(look_up, key);
  }
  Found(const Found&) = delete;

  explicit operator bool() const { return found_ != nullptr; }
  const Entry* operator->() const { return found_; }
  // Any other error is how some databases say that they have no such entry.
  bool unread() const { return IsShortage(error_); }

 private:
  template <typename Key>
  void Ask(int (*look_up)(Key, Entry*, char*, size_t, Entry**), Key key) {
    while ((error_ = look_up(key, &entry_, text_.data(), text_.size(), &found_)) == ERANGE &&
           text_.size() < kMaxEntryBytes) {
      text_.resize(4 * text_.size());
    }
  }

  int error_ = 0;
  std::vector<char> text_ = std::vector<char>(4096);
  Entry entry_ = {};
  Entry* found_ = nullptr;
};

Account ToAccount(const Found<passwd>& user, uid_t uid, gid_t gid) {
  const Found<group> primary(getgrgid_r, gid);
  const std::string home = user && user->pw_dir[0] == '/' ? NormalizePath(user->pw_dir) : "";
  if (user.unread() || primary.unread()) return {.uid = uid, .gid = gid, .home = home};
  return {.uid = uid,
          .gid = gid,
          .name = user ? user->pw_name : "worker",
          .group_name = primary ? primary->gr_name : "worker",
          .home = home};
}

std::optional<Account> WithGroups(const Found<passwd>& user) {
  if (!user) return std::nullopt;
  Account account = ToAccount(user, user->pw_uid, user->pw_gid);
  // The first call only counts them.
  int count = 0;
  do {
    account.groups.resize(count);
  } while (getgrouplist(user->pw_name, account.gid, account.groups.data(), &count) < 0 &&
           static_cast<size_t>(count) > account.groups.size());
  account.groups.resize(std::min<size_t>(count, account.groups.size()));
  std::sort(account.groups.begin(), account.groups.end());
  return account;
}

}  // namespace

Account LookUpAccount(uid_t uid, gid_t gid) { return ToAccount({getpwuid_r, uid}, uid, gid); }

std::optional<Account> FindUser(const std::string& name) {
  return WithGroups({getpwnam_r, name.c_str()});
}

std::optional<Account> FindUser(uid_t uid) { return WithGroups({getpwuid_r, uid}); }

std::optional<gid_t> FindGroup(const std::string& name) {
  const Found<group> entry(getgrnam_r, name.c_str());
  return entry ? std::optional(entry->gr_gid) : std::nullopt;
}

bool IsPrivateGroup(uid_t uid, gid_t gid) {
  const Found<passwd> user(getpwuid_r, uid);
  const Found<group> entry(getgrgid_r, gid);
  if (!user || !entry) return false;
  for (char** member = entry->gr_mem; *member != nullptr; ++member) {
    if (strcmp(*member, user->pw_name) != 0) return false;
  }
  return user->pw_gid == gid && strcmp(entry->gr_name, user->pw_name) == 0;
}

}  // namespace spawnd
