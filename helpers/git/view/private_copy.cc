#include "helpers/git/view/private_copy.h"

#include <fcntl.h>
#include <sys/file.h>

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "helpers/git/config/rules.h"
#include "helpers/git/config/run_git.h"
#include "helpers/git/files.h"
#include "helpers/git/risks/aside.h"

namespace spawnd::git {
namespace {

using Changes = std::map<std::string, Values>;

// Each takes a run of git, so the rest wait for the next turn.
constexpr size_t kMaxCarriedAtOnce = 256;
constexpr size_t kMaxCopiedFiles = 1024;
constexpr size_t kMaxCopiedBytes = 64 << 20;
constexpr size_t kMaxNamed = 5;

class Merger {
 public:
  Merger(const MergeContext& context, const PrivateCopy& copy, const std::string& result)
      : context_(context),
        settings_(context.settings),
        watcher_(context.watcher),
        result_(result),
        host_(copy.path),
        copy_(JoinPath(settings_.view(), copy.name)),
        base_path_(absl::StrCat(settings_.store(), "/bases/", NameFor(copy_))) {}

  absl::Status Run(bool is_directory) {
    // Another broker's helper may have the same view.
    RETURN_IF_ERROR(MakeDirectory(Dirname(base_path_)));
    ASSIGN_OR_RETURN(const UniqueFd lock, OpenPath(base_path_ + ".lock", O_RDWR | O_CREAT, 0600));
    RETURN_IF_ERROR(Check(flock(lock.get(), LOCK_EX), "cannot lock ", base_path_));
    const std::string before = Content(base_path_, 4 * kMaxFileBytes).value_or("");
    if (!base_.ParseFromString(before)) base_.Clear();
    absl::Status status = is_directory ? MergeHooks() : MergeSettings();
    if (const std::string after = base_.SerializeAsString(); after != before) {
      status.Update(Replace(base_path_, after, 0600));
    }
    return status;
  }

 private:
  // A worker may have put anything in the view. That is moved, and the copy is made anew.
  absl::Status ClearWay(bool is_directory) {
    const FileInfo info = LookOrAbsent(copy_);
    if (!info.exists() || (is_directory ? info.is_directory() : info.is_file())) {
      return absl::OkStatus();
    }
    return Move(copy_, absl::StrCat(copy_, ".", RandomHex(4)));
  }

  absl::Status MergeSettings() {
    watcher_.NeedContent(result_, host_);
    RETURN_IF_ERROR(ClearWay(false));
    watcher_.NeedContent(result_, copy_);
    const absl::StatusOr<std::string> host_text = Content(host_);
    absl::StatusOr<Config> host = host_text.ok() ? ParseConfig(*host_text) : host_text.status();
    const absl::StatusOr<std::string> text = Content(copy_);
    if (!host.ok()) {
      if (!context_.quiet && text.ok()) return absl::OkStatus();
      return absl::FailedPreconditionError(absl::StrCat(
          host_, " is not a file of git's settings: ", host.status().message(), ". Repair it"));
    }
    const absl::StatusOr<Config> mine = text.ok() ? ParseConfig(*text) : text.status();
    if (!mine.ok() && !absl::IsNotFound(text.status())) {
      if (!context_.quiet) return absl::OkStatus();
      RETURN_IF_ERROR(Move(copy_, absl::StrCat(copy_, ".", RandomHex(4))));
    }
    const Config base = FromListing(base_.settings());
    Changes changes = mine.ok() ? Differences(base, *mine) : Changes();
    for (const auto& [key, values] : Differences(base, ForWorker(*host, settings_.strict()))) {
      changes.erase(key);
    }
    absl::Status carried;
    if (context_.settled) {
      carried = CarryBack(*host_text, *host, changes);
    } else if (!changes.empty()) {
      carried = absl::AbortedError("the worker's changes are waiting");
    }

    const Config shared = ForWorker(*host, settings_.strict());
    const Config wanted = With(shared, changes);
    if (!mine.ok() || ByKey(wanted) != ByKey(*mine)) {
      if (context_.quiet) RemoveOldLock();
      const std::string file = ToFile(wanted);
      RETURN_IF_ERROR(WithGitLock(copy_, [&] {
        if (mine.ok() && Content(copy_).value_or("") != *text) return absl::AbortedError("changed");
        return Replace(copy_, file, 0666);
      }));
    }
    base_.set_settings(ToListing(shared));
    if (!context_.settled || !carried.ok()) return carried;
    std::map<std::string, std::string> differences;
    for (const auto& [key, values] : changes) {
      differences[NameFor(key + ToListing(With({}, {{key, values}})))] = Shown(key);
    }
    Tell(differences);
    return absl::OkStatus();
  }

  void RemoveOldLock() {
    const std::string lock = copy_ + ".lock";
    if (LookOrAbsent(lock).exists())
      Move(lock, absl::StrCat(lock, ".", RandomHex(4))).IgnoreError();
  }

  // Moves what it carries from `changes` to `host`.
  absl::Status CarryBack(const std::string& host_text, Config& host, Changes& changes) {
    if (!IsWritable(settings_, host_)) return absl::OkStatus();
    Changes carried = ToCarryBack(changes, host);
    // A copy that has been emptied must not take the host's branches with it.
    const auto version = changes.find("core.repositoryformatversion");
    if (version != changes.end() && version->second.empty()) return absl::OkStatus();
    if (carried.empty()) return absl::OkStatus();
    const bool all = carried.size() <= kMaxCarriedAtOnce;
    while (carried.size() > kMaxCarriedAtOnce) carried.erase(std::prev(carried.end()));
    const absl::StatusOr<std::string> edited = EditConfig(host_text, carried);
    if (!edited.ok()) return absl::OkStatus();
    const absl::Status written =
        WithGitLock(host_, [&] { return Overwrite(host_, host_text, *edited); });
    if (!written.ok()) return absl::IsAborted(written) ? written : absl::OkStatus();
    host = With(std::move(host), carried);
    base_.set_settings(ToListing(With(FromListing(base_.settings()), carried)));
    for (const auto& [key, values] : carried) changes.erase(key);
    return all ? absl::OkStatus() : absl::AbortedError("more settings are waiting");
  }

  // Fingerprints, by path below `top`.
  std::map<std::string, std::string> Survey(const std::string& top) {
    std::map<std::string, std::string> files;
    size_t seen = 0;
    for (std::vector<std::string> left = {top}; !left.empty();) {
      const std::string directory = std::move(left.back());
      left.pop_back();
      watcher_.NeedListing(result_, directory);
      for (const DirectoryEntry& entry :
           Entries(directory).value_or(std::vector<DirectoryEntry>())) {
        const std::string path = JoinPath(directory, entry.name);
        if (++seen > kMaxCopiedFiles) return files;
        if (entry.name.ends_with(".sample") || absl::StrContains(entry.name, ".spawnd-") ||
            HasEnvFileName(path) || IsHidden(settings_, path)) {
          continue;
        }
        if (S_ISDIR(entry.type)) {
          left.push_back(path);
          continue;
        }
        watcher_.NeedContent(result_, path);
        files[path.substr(top.size() + 1)] = Fingerprint(path, LookOrAbsent(path));
      }
    }
    return files;
  }

  absl::Status CopyHook(const std::string& name) {
    const std::string from = JoinPath(host_, name);
    const std::string to = JoinPath(copy_, name);
    const FileInfo info = LookOrAbsent(from);
    if (!info.exists()) return Remove(to);
    RETURN_IF_ERROR(MakeDirectory(Dirname(to)));
    ASSIGN_OR_RETURN(const std::string text,
                     info.is_link() ? LinkTarget(from) : Content(from, kMaxCopiedBytes - copied_));
    copied_ += info.is_link() ? 0 : text.size();
    return info.is_link() ? ReplaceWithLink(to, text) : Replace(to, text, info.mode | 0666);
  }

  absl::Status MergeHooks() {
    RETURN_IF_ERROR(ClearWay(true));
    if (!LookOrAbsent(copy_).exists()) base_.clear_files();
    RETURN_IF_ERROR(MakeDirectory(copy_));
    std::map<std::string, std::string> host;
    if (!settings_.strict()) host = Survey(host_);
    for (const auto& [hex, was] : base_.files()) host.emplace(absl::HexStringToBytes(hex), "");
    for (const auto& [name, now] : host) {
      std::string& was = (*base_.mutable_files())[absl::BytesToHexString(name)];
      // What cannot be copied is only missing for the worker.
      if (was != now && (CopyHook(name).ok() || now.empty())) was = now;
      if (was.empty()) base_.mutable_files()->erase(absl::BytesToHexString(name));
    }
    std::map<std::string, std::string> differences;
    for (const auto& [name, now] : Survey(copy_)) {
      const auto theirs = host.find(name);
      // A file that is too large to hash has a stamp instead, which no copy shares.
      if (theirs == host.end() || (theirs->second != now && !absl::StrContains(now, '-'))) {
        differences[NameFor(name + now)] = Printable(name);
      }
    }
    if (!context_.settled && !differences.empty()) return absl::AbortedError("a notice is waiting");
    Tell(differences);
    return absl::OkStatus();
  }

  // Names, by a hash of what they now hold.
  void Tell(const std::map<std::string, std::string>& differences) {
    const std::set<std::string> told(base_.told().begin(), base_.told().end());
    base_.clear_told();
    std::set<std::string> names;
    for (const auto& [hash, name] : differences) {
      base_.add_told(hash);
      if (!told.contains(hash)) names.insert(name);
    }
    if (names.empty()) return;
    const size_t more = names.size() - std::min(names.size(), kMaxNamed);
    names.erase(std::prev(names.end(), static_cast<ptrdiff_t>(more)), names.end());
    context_.notify(
        Notice::KEPT_PRIVATE, host_,
        absl::StrCat(
            "the change to ", absl::StrJoin(names, ", "),
            more > 0 ? absl::StrCat(" and ", more, " more") : "", " in ", Named(settings_, host_),
            " holds only for this profile's workers. Make it on the host too if you want it "
            "there, or set git.guard = false"),
        "");
  }

  const MergeContext& context_;
  const Settings& settings_;
  Watcher& watcher_;
  const std::string& result_;
  const std::string host_;
  const std::string copy_;
  const std::string base_path_;
  Base base_;
  size_t copied_ = 0;
};

}  // namespace

absl::Status Merge(const MergeContext& context, const PrivateCopy& copy,
                   const std::string& result) {
  return Merger(context, copy, result).Run(copy.is_directory);
}

}  // namespace spawnd::git
