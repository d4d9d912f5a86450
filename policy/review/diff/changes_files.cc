// Files that travel with a policy, such as a public key or a secret's script, decide as much as its
// text does.

#include <fcntl.h>

#include <filesystem>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/ssh/key.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/keys/key.h"
#include "policy/plan/sensitive/command_files.h"
#include "policy/review/diff/changes_parts.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxComparedBytes = 64 << 20;
constexpr size_t kMaxScriptBytes = 256 << 10;
constexpr size_t kMaxComparedEntries = 10'000;

absl::StatusOr<Secret> ContentAt(const std::string& path, size_t limit = kMaxComparedBytes) {
  ASSIGN_OR_RETURN(const UniqueFd file, OpenRegularFile(LocalHost().Resolve(path).path));
  return ReadSecret(file.get(), limit);
}

// Equal for equal files or trees, and never shown. A link that leads nowhere here may lead
// somewhere on the broker's machine, so it counts by its text.
absl::StatusOr<std::string> DigestAt(const std::string& path, size_t& entries) {
  if (++entries > kMaxComparedEntries) return absl::OutOfRangeError("it holds too many files");
  const Resolved file = LocalHost().Resolve(path);
  if (file.is_file()) {
    ASSIGN_OR_RETURN(const Secret content, ContentAt(path));
    return Sha256(content.Reveal());
  }
  if (const auto target = ReadLink(AT_FDCWD, path);
      target.ok() && (entries > 1 || !file.is_directory())) {
    return "link " + *target;
  }
  if (!file.exists()) return absl::NotFoundError("it is missing beside one of the policies");
  if (!file.is_directory()) return "special";
  ASSIGN_OR_RETURN(const Strings names, LocalHost().List(file.path));
  std::string all;
  for (const std::string& name : std::set(names.begin(), names.end())) {
    ASSIGN_OR_RETURN(const std::string digest, DigestAt(JoinPath(file.path, name), entries));
    absl::StrAppend(&all, name, "/", Sha256(digest));
  }
  return Sha256(all);
}

std::set<std::string> PublicKeysAt(const std::string& path) {
  std::set<std::string> keys;
  const absl::StatusOr<Secret> text = ContentAt(path);
  if (!text.ok()) return keys;
  for (const absl::string_view line : absl::StrSplit(text->Reveal(), '\n')) {
    if (const std::optional<SshKey> key = ParseKeyLine(absl::StripAsciiWhitespace(line)))
      keys.insert(SshFingerprint(key->plain));
  }
  return keys;
}

class NamedContents {
 public:
  NamedContents(const Review& old, const Review& now)
      : now_(now),
        old_directory_(Dirname(NormalizePath(old.path()))),
        new_directory_(Dirname(NormalizePath(now.path()))) {
    for (const SourceFile& file : now.policy().files) policy_files_.insert(file.path);
    for (std::string dir = old_directory_; dir != "/"; dir = Dirname(dir))
      old_is_checkout_ |= LocalHost().Resolve(JoinPath(dir, ".git")).exists();
  }

  void Compare(const Access& was, const Access& is, Changes& changes) {
    const std::map<std::string, std::string> had = FilesOf(was);
    for (const auto& [path, key] : FilesOf(is)) {
      if (!had.contains(path) || policy_files_.contains(path)) continue;
      const auto [entry, is_new] = differences_.try_emplace({path, key});
      if (is_new) entry->second = Difference(path, key);
      if (entry->second.empty()) continue;
      changes.push_back({.profile = is.profile.name, .key = key, .message = entry->second});
    }
  }

 private:
  bool IsBeside(const std::string& path) const {
    return path != new_directory_ && IsWithin(path, new_directory_);
  }

  // Each with the key that names it.
  std::map<std::string, std::string> FilesOf(const Access& access) {
    std::map<std::string, std::string> files;
    for (const Slot& slot : SlotsOf(access.profile)) {
      const PathRole::Kind kind = slot.key.paths.kind;
      if (kind < PathRole::kReadable || kind == PathRole::kWritable || kind == PathRole::kSocket ||
          !slot.InForce()) {
        continue;
      }
      for (const std::string* path : slot.Paths()) {
        if (path->starts_with('/')) files.emplace(*path, slot.Name());
        if (kind == PathRole::kProgram) break;
      }
    }
    for (const auto& [name, secret] : access.profile.secrets) {
      if (secret.command.empty()) continue;
      for (const std::string& path : ReadBy(secret, access.worker.home))
        files.emplace(path, secret.Table(name) + ".command");
    }
    return files;
  }

  // What a command's words name, and the neighbours that those scripts name in turn.
  const Strings& ReadBy(const SecretSource& secret, const std::string& home) {
    const auto [entry, is_new] = commands_.try_emplace({secret.directory, secret.command});
    Strings& paths = entry->second;
    if (!is_new) return paths;
    std::set<std::string> seen;
    const auto add = [&](const std::string& path) {
      if (!policy_files_.contains(path) && seen.insert(path).second) paths.push_back(path);
    };
    if (secret.command[0].starts_with('/')) add(secret.command[0]);
    for (const CommandFile& found : FilesOfCommand(secret, home, now_.config(), LocalHost())) {
      if (!found.store) add(NormalizePath(found.named));
    }
    for (size_t next = 0; next < paths.size();) {
      const std::string script = paths[next++];
      if (!IsBeside(script)) continue;
      const absl::StatusOr<Secret> text = ContentAt(script, kMaxScriptBytes);
      if (!text.ok() || text->Reveal().find('\0') != absl::string_view::npos) continue;
      for (const absl::string_view word : absl::StrSplit(
               text->Reveal(), absl::ByAnyChar(" \t\r\n;|&<>(){}`'\"=,"), absl::SkipEmpty())) {
        // As in "$(dirname "$0")/common.sh" and "$here/common.sh".
        const bool from_here = word[0] == '/' || word[0] == '$';
        const absl::string_view name = from_here ? word.substr(word.find('/') + 1) : word;
        for (const std::string& base : {secret.directory, Dirname(script)}) {
          const std::string path = NormalizePath(JoinPath(base, name));
          if (IsBeside(path) && LocalHost().Resolve(path).is_file()) add(path);
        }
      }
    }
    return paths;
  }

  // For a person, or "" if nothing widens.
  std::string Difference(const std::string& path, const std::string& key) const {
    // A full path may name the old policy's directory, where the new one is to go.
    const bool in_old = !IsWithin(path, new_directory_) && IsWithin(path, old_directory_);
    const std::string relative =
        std::filesystem::path(path).lexically_relative(in_old ? old_directory_ : new_directory_);
    const std::string before = NormalizePath(JoinPath(old_directory_, relative));
    const std::string after = NormalizePath(JoinPath(new_directory_, relative));
    const bool beside = relative != "." && !IsWithin(relative, "..");
    const auto skip = [&](absl::string_view why) {
      if (beside) now_.Skip(absl::StrCat("the content of ", Printable(relative), ": ", why));
      return "";
    };
    if (before == after) return skip("both policies read one file");
    if (!beside && !LocalHost().Resolve(before).is_file()) return "";
    size_t entries = 0;
    const absl::StatusOr<std::string> had = DigestAt(before, entries);
    entries = 0;
    const absl::StatusOr<std::string> has = DigestAt(after, entries);
    if (absl::IsNotFound(had.status()) && absl::IsNotFound(has.status())) return "";
    if (absl::IsNotFound(had.status())) {
      // Or a key could be swapped in two steps. Secrets are seldom in a checkout.
      const bool secret = key == "env.files" || key.ends_with(".file") || key == "backend.identity";
      if (old_is_checkout_ && !secret) return absl::StrCat("finds ", relative, ", which is new");
      return skip(had.status().message());
    }
    if (absl::IsNotFound(has.status())) return skip(has.status().message());
    // Or a file could be swapped for one that is too large to compare.
    if (had.ok() != has.ok()) {
      return absl::StrCat("cannot compare ", relative, ": ",
                          (had.ok() ? has : had).status().message());
    }
    if (!has.ok()) return skip(has.status().message());
    if (*had == *has) return "";
    if (const auto keys = key == "ssh_agent.keys" ? PublicKeysAt(after) : std::set<std::string>();
        !keys.empty()) {
      const std::set<std::string> old_keys = PublicKeysAt(before);
      for (const std::string& print : keys) {
        if (!old_keys.contains(print))
          return absl::StrCat("may now use the key ", print, ", in ", relative);
      }
      return "";
    }
    return absl::StrCat("finds other content in ", relative);
  }

  const Review& now_;
  const std::string old_directory_;
  const std::string new_directory_;
  bool old_is_checkout_ = false;  // And not a lone copy, which lacks every file.
  std::set<std::string> policy_files_;
  std::map<std::pair<std::string, Strings>, Strings> commands_;
  std::map<std::pair<std::string, std::string>, std::string> differences_;
};

}  // namespace

void CompareContents(const Review& old, const Review& now, const Usable& usable, Changes& changes) {
  // An edit in place changes nothing but the text.
  if (old.path() == now.path()) return;
  NamedContents contents(old, now);
  for (const std::string& name : usable.all) {
    const auto was = old.profiles().find(name);
    if (was != old.profiles().end())
      contents.Compare(was->second, now.profiles().at(name), changes);
  }
}

}  // namespace spawnd::policy
