#include "helpers/git/risks/aside.h"

#include <fcntl.h>

#include <climits>
#include <cstring>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "helpers/git/config/run_git.h"
#include "helpers/git/files.h"

namespace spawnd::git {
namespace {

// Between two quiet moments.
constexpr size_t kMaxItems = 1000;
// A larger file stays in the workspace, under its new name.
constexpr size_t kMaxItemBytes = 256 << 10;
// Each takes a run of git.
constexpr size_t kMaxSettingsAtOnce = 32;

std::string ItemPath(const Settings& settings, const std::string& id) {
  return absl::StrCat(settings.store(), "/aside/", id);
}

absl::Status Save(const Settings& settings, const std::string& id, const Item& item) {
  RETURN_IF_ERROR(MakeDirectory(Dirname(ItemPath(settings, id))));
  return Replace(ItemPath(settings, id), item.SerializeAsString(), 0600);
}

// A worker can hold the lock for ever, so this waits only for a git that is at work.
absl::Status Insist(const std::string& path, absl::FunctionRef<absl::Status()> change) {
  for (int tries = 0; tries < 5; ++tries) {
    if (WithGitLock(path, change).ok()) return absl::OkStatus();
    absl::SleepFor(absl::Milliseconds(1));
  }
  return change();
}

// `edit` gets each line.
template <typename Edit>
absl::Status EditLines(const std::string& path, Edit edit) {
  ASSIGN_OR_RETURN(const std::string text, Content(path));
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  absl::c_for_each(lines, edit);
  return Overwrite(path, text, absl::StrJoin(lines, "\n"));
}

absl::Status RestoreFile(const Item& item) {
  const FileInfo now = LookOrAbsent(item.path());
  if (now.exists()) {
    return absl::AlreadyExistsError(
        absl::StrCat(item.path(), " is in the way. Move it, and try again"));
  }
  if (item.kind() == Item::LINK) return ReplaceWithLink(item.path(), item.content());
  if (item.held().empty()) return Replace(item.path(), item.content(), item.mode());
  RETURN_IF_ERROR(Move(item.held(), item.path()));
  if (const auto fd = OpenPath(item.path(), O_RDONLY); fd.ok())
    fchmod(fd->get(), item.mode() & 0777);
  return absl::OkStatus();
}

}  // namespace

absl::Status WithGitLock(const std::string& path, absl::FunctionRef<absl::Status()> change) {
  const std::string lock = path + ".lock";
  const absl::Status taken = OpenPath(lock, O_WRONLY | O_CREAT | O_EXCL, 0600).status();
  if (absl::IsAlreadyExists(taken)) return absl::AbortedError(lock + " exists");
  RETURN_IF_ERROR(taken);
  absl::Status changed = change();
  Remove(lock).IgnoreError();
  return changed;
}

bool Aside::flooded() const { return count_ > kMaxItems; }

absl::Status Aside::Put(const std::vector<const Risk*>& risks) {
  const Risk& first = *risks[0];
  if (first.kind == Risk::Kind::kSecondName) {
    ASSIGN_OR_RETURN(const std::string text, Content(first.path));
    return Replace(first.path, text, LookOrAbsent(first.path).mode);
  }
  if (first.kind == Risk::Kind::kFile) return PutFile(first);
  absl::Status status =
      first.kind == Risk::Kind::kSetting ? PutSettings(risks) : PutRebaseCommands(risks);
  if (status.ok() || absl::IsAborted(status) || absl::IsNotFound(status)) return status;
  return PutFile({.path = first.path, .what = "the whole file", .key = first.key});
}

absl::StatusOr<std::string> Aside::Record(Item& item, const std::vector<const Risk*>& risks) {
  item.set_path(risks[0]->path);
  item.set_profile(settings_.profile());
  item.set_settings(settings_.name());
  item.set_unix_micros(absl::ToUnixMicros(absl::Now()));
  for (const Risk* risk : risks) item.add_keys(risk->key);
  std::string& id = ids_[NameFor(absl::StrJoin(item.keys(), " "))];
  // A file that was seen half written may differ from the last of the same key.
  if (id.empty() || item.kind() == Item::FILE) {
    id = RandomHex(4);
    ++count_;
  }
  if (item.kind() == Item::FILE) {
    item.set_held(absl::StrCat(Dirname(item.path()), "/", Basename(item.path()).substr(0, 200),
                               kAsideSuffix, id));
  }
  RETURN_IF_ERROR(Save(settings_, id, item));
  return id;
}

void Aside::Tell(const Item& item, const std::string& id) {
  notify_(
      Notice::SET_ASIDE, item.path(),
      absl::StrCat(Named(settings_, item.path()), ": set aside ", item.what(),
                   ", which could have made the host's git run a worker's code. If you want it: "
                   "spawnctl guard restore ",
                   id, " (git.guard = false allows all such changes)"),
      id);
}

// It is renamed, not copied, so that what a worker is still writing is kept too.
absl::Status Aside::PutFile(const Risk& risk) {
  ASSIGN_OR_RETURN(const FileInfo info, Look(risk.path));
  if (!info.exists()) return absl::OkStatus();
  Item item;
  item.set_what(risk.what);
  item.set_mode(info.mode);
  if (info.is_link()) {
    item.set_kind(Item::LINK);
    ASSIGN_OR_RETURN(*item.mutable_content(), LinkTarget(risk.path));
  } else {
    item.set_content(Content(risk.path, kMaxItemBytes).value_or(""));
  }
  const absl::StatusOr<std::string> id = Record(item, {&risk});
  // On a full disk it is still renamed.
  if (!id.ok() && info.is_link()) item.set_held(risk.path.substr(0, PATH_MAX - 64) + kAsideSuffix);
  const absl::Status moved = item.held().empty() ? Remove(risk.path) : Move(risk.path, item.held());
  if (!moved.ok() && id.ok()) Remove(ItemPath(settings_, *id)).IgnoreError();
  RETURN_IF_ERROR(moved);
  if (info.is_file() && info.links == 1) {
    if (const auto fd = OpenPath(item.held(), O_RDONLY); fd.ok()) fchmod(fd->get(), 0600);
  }
  RETURN_IF_ERROR(id.status());
  if (info.is_file()) held_[*id] = item;
  Tell(item, *id);
  return risk.mend.empty() ? absl::OkStatus() : Replace(risk.path, risk.mend, 0644);
}

absl::Status Aside::PutSettings(const std::vector<const Risk*>& risks) {
  if (risks.size() > kMaxSettingsAtOnce) return absl::OutOfRangeError("too many settings");
  const std::string& path = risks[0]->path;
  ASSIGN_OR_RETURN(const std::string text, Content(path));
  const absl::StatusOr<Config> config = ParseConfig(text);
  if (!config.ok()) return absl::AbortedError(path + " keeps changing");
  // No value goes on git's command line, so each key is removed whole and its other values added.
  Config taken;
  Config others;
  std::map<std::string, Values> removals;
  std::set<std::string> names;
  for (const Setting& setting : *config) {
    const auto is_it = [&](const Risk* risk) { return risk->setting == setting; };
    if (absl::c_none_of(risks, is_it)) continue;
    taken.push_back(setting);
    removals[setting.key];
    names.insert(Shown(setting.key));
  }
  if (taken.empty()) return absl::AbortedError(path + " keeps changing");
  for (const Setting& setting : *config) {
    if (removals.contains(setting.key) && !absl::c_linear_search(taken, setting)) {
      others.push_back(setting);
    }
  }
  ASSIGN_OR_RETURN(std::string edited, EditConfig(text, removals));
  if (!others.empty()) absl::StrAppend(&edited, "\n", ToFile(others));
  ASSIGN_OR_RETURN(const Config left, ParseConfig(edited));
  if (absl::c_find_first_of(left, taken) != left.end())
    return absl::DataLossError("it is still set");

  Item item;
  item.set_kind(Item::SETTINGS);
  item.set_what(absl::StrCat("the setting ", absl::StrJoin(names, ", ")));
  item.set_content(ToFile(taken));
  const size_t before = count_;
  ASSIGN_OR_RETURN(const std::string id, Record(item, risks));
  absl::Status written = Insist(path, [&] { return Overwrite(path, text, edited); });
  if (!written.ok()) {
    if (count_ != before) Remove(ItemPath(settings_, id)).IgnoreError();
    return written;
  }
  Tell(item, id);
  return absl::OkStatus();
}

absl::Status Aside::PutRebaseCommands(const std::vector<const Risk*>& risks) {
  Item item;
  item.set_kind(Item::REBASE_COMMAND);
  item.set_what(risks[0]->what);
  std::set<std::string> lines;
  for (const Risk* risk : risks) lines.insert(risk->setting.text());
  item.set_content(absl::StrJoin(lines, "\n"));
  ASSIGN_OR_RETURN(const std::string id, Record(item, risks));
  RETURN_IF_ERROR(EditLines(item.path(), [&](std::string& line) {
    if (lines.contains(line)) line.insert(FindRebaseCommand(line), risks[0]->mend);
  }));
  Tell(item, id);
  return absl::OkStatus();
}

absl::Status Aside::Lift(const std::string& path) {
  const std::string to =
      absl::StrCat(TreeOf(settings_, path)->path(), "/deep", kAsideSuffix, RandomHex(4));
  RETURN_IF_ERROR(Move(path, to));
  notify_(Notice::SET_ASIDE, to,
          absl::StrCat("moved a directory whose path was too long for the git guard to ",
                       Named(settings_, to), " (git.guard = false leaves it)"),
          "");
  return absl::OkStatus();
}

void Aside::Collect() {
  for (auto& [id, item] : held_) {
    const absl::StatusOr<std::string> content = Content(item.held(), kMaxItemBytes);
    if (!content.ok() || !LookOrAbsent(ItemPath(settings_, id)).exists()) continue;
    const std::string held = item.held();
    item.set_content(*content);
    item.clear_held();
    if (Save(settings_, id, item).ok()) Remove(held).IgnoreError();
  }
  held_.clear();
  ids_.clear();
  count_ = 0;
}

absl::Status Restore(const Settings& settings, const std::string& id) {
  ASSIGN_OR_RETURN(const std::string bytes, Content(ItemPath(settings, id), 2 * kMaxFileBytes));
  Item item;
  if (!item.ParseFromString(bytes)) return absl::DataLossError("its record is damaged");
  for (const std::string& key : item.keys())
    RETURN_IF_ERROR(Mark(settings, "allowed", NameFor(key)));
  if (item.kind() == Item::SETTINGS) {
    RETURN_IF_ERROR(Insist(item.path(), [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const std::string text, Content(item.path()));
      return Overwrite(item.path(), text,
                       absl::StrCat(text, text.ends_with('\n') ? "" : "\n", item.content()));
    }));
  } else if (item.kind() == Item::REBASE_COMMAND) {
    const std::set<std::string> lines = absl::StrSplit(item.content(), '\n');
    RETURN_IF_ERROR(EditLines(item.path(), [&](std::string& line) {
      const size_t at = std::min(line.find(kSkippedOnHost), line.find(kFailsOnHost));
      static_assert(sizeof(kSkippedOnHost) == sizeof(kFailsOnHost));
      if (at == std::string::npos) return;
      std::string was = std::string(line).erase(at, strlen(kFailsOnHost));
      if (lines.contains(was)) line = std::move(was);
    }));
  } else {
    RETURN_IF_ERROR(RestoreFile(item));
  }
  return Remove(ItemPath(settings, id));
}

}  // namespace spawnd::git
