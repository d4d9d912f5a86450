#include "helpers/git/risks/journal.h"

#include <fcntl.h>
#include <sys/file.h>

#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "helpers/git/files.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {
namespace {

constexpr size_t kMaxJournalBytes = 64 << 20;
constexpr size_t kHeaderBytes = 10;

// By identity, so that it still counts after the project is renamed.
std::string TreesName(const Settings& settings) {
  std::string ids;
  for (const Settings::Tree& tree : settings.trees()) {
    if (tree.writable()) absl::StrAppend(&ids, LookOrAbsent(tree.path()).id, " ");
  }
  return NameFor(absl::StrCat(ids, settings.guard()));
}

}  // namespace

JournalFile::JournalFile(const Settings& settings)
    : directory_(JoinPath(settings.store(), "journals")), prefix_(TreesName(settings)) {}

absl::StatusOr<bool> JournalFile::Inherit(Journal& journal) {
  RETURN_IF_ERROR(MakeDirectory(directory_));
  ASSIGN_OR_RETURN(const std::vector<DirectoryEntry> entries, Entries(directory_));
  std::vector<std::pair<std::string, UniqueFd>> taken;
  bool running = false;
  for (const DirectoryEntry& entry : entries) {
    if (!entry.name.starts_with(prefix_)) continue;
    const std::string path = JoinPath(directory_, entry.name);
    absl::StatusOr<UniqueFd> file = OpenPath(path, O_RDWR);
    if (!file.ok() || flock(file->get(), LOCK_EX | LOCK_NB) != 0) continue;
    ASSIGN_OR_RETURN(const std::string bytes, ReadAll(file->get(), kMaxJournalBytes));
    taken.emplace_back(path, *std::move(file));
    Journal left;
    size_t size = 0;
    if (bytes.size() < kHeaderBytes ||
        !absl::SimpleAtoi(bytes.substr(1, kHeaderBytes - 1), &size) ||
        !left.ParseFromString(bytes.substr(kHeaderBytes, size))) {
      continue;
    }
    if (bytes[0] == '1') {
      const std::set<std::string> so_far(journal.accepted().begin(), journal.accepted().end());
      journal.clear_accepted();
      for (const std::string& key : left.accepted()) {
        if (!running || so_far.contains(key)) journal.add_accepted(key);
      }
      running = true;
    } else {
      left.clear_global_files();
      left.clear_global_hooks();
    }
    left.clear_accepted();
    journal.MergeFrom(left);
  }
  if (taken.empty()) return false;
  std::tie(path_, file_) = std::move(taken.back());
  taken.pop_back();
  if (!taken.empty()) RETURN_IF_ERROR(Write(journal, running));
  for (const auto& [path, lock] : taken) Remove(path).IgnoreError();
  return running;
}

absl::Status JournalFile::Create() {
  // It gets a name that a successor looks for only once it is locked.
  const std::string suffix = RandomHex(8);
  const std::string draft = JoinPath(directory_, "draft." + suffix);
  path_ = JoinPath(directory_, absl::StrCat(prefix_, ".", suffix));
  ASSIGN_OR_RETURN(UniqueFd file, OpenPath(draft, O_RDWR | O_CREAT | O_EXCL, 0600));
  RETURN_IF_ERROR(Check(flock(file.get(), LOCK_EX), "cannot lock ", draft));
  RETURN_IF_ERROR(Move(draft, path_));
  file_ = std::move(file);
  return absl::OkStatus();
}

// In place, so that a full disk stops no project that has been used before.
absl::Status JournalFile::Write(const Journal& journal, bool running) {
  if (!file_.valid()) RETURN_IF_ERROR(Create());
  const std::string bytes = journal.SerializeAsString();
  const std::string text = absl::StrFormat("%d%09d%s", running, bytes.size(), bytes);
  RETURN_IF_ERROR(WriteInPlace(file_.get(), text, path_));
  running_ = running;
  return absl::OkStatus();
}

absl::Status JournalFile::SetRunning(bool running) {
  if (running == running_) return absl::OkStatus();
  RETURN_IF_ERROR(Check(pwrite(file_.get(), running ? "1" : "0", 1, 0), "cannot write ", path_));
  running_ = running;
  return absl::OkStatus();
}

}  // namespace spawnd::git
