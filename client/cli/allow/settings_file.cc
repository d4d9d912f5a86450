#include "client/cli/allow/settings_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/edit/staged_file.h"
#include "policy/plan/state/names.h"

namespace spawnd::cli {
namespace {

constexpr size_t kMaxSettingsBytes = 1 << 20;

// A worker controls this tree, so no link in it is followed.
bool HasOwnFile(const std::string& home, const std::string& name) {
  const absl::StatusOr<UniqueFd> file = OpenRegularFile(JoinPath(home, name));
  if (!file.ok()) return !absl::IsNotFound(file.status());
  const absl::StatusOr<std::string> text = ReadAll(file->get(), kMaxSettingsBytes);
  return !text.ok() || (!text->empty() && !absl::StrContains(*text, kWrittenByAllow));
}

absl::Status PutInHome(const std::string& home, const SettingsFile& file) {
  ASSIGN_OR_RETURN(UniqueFd directory, OpenNoLinks(AT_FDCWD, home, O_PATH | O_DIRECTORY));
  const std::vector<std::string> steps = absl::StrSplit(Dirname(file.name), '/');
  for (const std::string& step : steps) {
    mkdirat(directory.get(), step.c_str(), 0700);
    ASSIGN_OR_RETURN(directory, OpenNoLinks(directory.get(), step, O_PATH | O_DIRECTORY));
  }
  const std::string draft = ".spawnctl-" + RandomHex(8);
  ASSIGN_OR_RETURN(const UniqueFd fd,
                   OpenNoLinks(directory.get(), draft, O_WRONLY | O_CREAT | O_EXCL, 0600));
  absl::Status status = WriteAll(fd.get(), file.text);
  if (status.ok()) {
    status = Check(
        renameat(directory.get(), draft.c_str(), directory.get(), Basename(file.name).c_str()),
        "cannot write ", file.name);
  }
  if (!status.ok()) unlinkat(directory.get(), draft.c_str(), 0);
  return status;
}

absl::Status Store(const std::string& path, const std::string& text, bool exists) {
  // A system broker's workers must be able to read it.
  RETURN_IF_ERROR(MakeDirectories(Dirname(path), 0755));
  ASSIGN_OR_RETURN(StagedFile file, exists ? StagedFile::Replacing(path, text)
                                           : StagedFile::Creating(path, text, 0644));
  return file.Commit();
}

std::string KeptHome(const policy::Review& review, policy::Access access) {
  const policy::BrokerConfig& config = review.config();
  if (config.system || access.profile.filesystem.home != policy::Lifetime::kProfile ||
      !FindHome(review.host(), config, PolicyTag(config), access).ok()) {
    return "";
  }
  return absl::StrCat(RealPath(HomesOf(config, access.caller.uid)), "/", access.profile.name,
                      access.home_suffix, "/home");
}

}  // namespace

SettingsFiles::SettingsFiles(PolicyEditor& editor, const policy::Access& access)
    : editor_(editor), access_(access), kept_home_(KeptHome(editor.before(), access)) {}

SettingsFiles::~SettingsFiles() {
  for (const Written& each : written_) {
    if (each.earlier) {
      Store(each.path, *each.earlier, /*exists=*/true).IgnoreError();
    } else {
      unlink(each.path.c_str());
      rmdir(Dirname(each.path).c_str());
    }
  }
}

absl::Status SettingsFiles::Add(const SettingsFile& file, std::vector<std::string>& notes) {
  if (file.name.empty()) return absl::OkStatus();
  const policy::Profile& profile = access_.profile;
  // No include pattern matches a name that starts with a dot.
  const std::string relative =
      absl::StrCat(".settings/", profile.name, ".",
                   absl::StrReplaceAll(absl::StripPrefix(file.name, "."), {{"/", "-"}}));
  const std::string directory = Dirname(editor_.before().PlaceOf(profile, "").file);
  Written entry = {.file = file, .path = NormalizePath(JoinPath(directory, relative))};
  const std::string target = JoinPath(access_.home, file.name);
  const auto supplies = [&](const policy::Grant& grant) {
    const bool inherited = Basename(Dirname(grant.from)) == ".settings";
    return IsWithin(target, grant.to) && !inherited;
  };
  const policy::Filesystem& files = profile.filesystem;
  const bool named = absl::c_any_of(
      files.home_files, [&entry](const policy::Grant& grant) { return grant.from == entry.path; });
  if (!named && !file.needed) return absl::OkStatus();

  if (auto earlier = ReadFile(entry.path, kMaxSettingsBytes); earlier.ok())
    entry.earlier = *earlier;
  if (entry.earlier && !absl::StrContains(*entry.earlier, kWrittenByAllow)) {
    notes.push_back(
        absl::StrCat(entry.path, " is not one that allow wrote, so it stays as it is."));
    return absl::OkStatus();
  }
  if (named && entry.earlier == file.text) return absl::OkStatus();
  RETURN_IF_ERROR(Store(entry.path, file.text, entry.earlier.has_value()));
  entry.in_use =
      named || !(absl::c_any_of(files.home_files, supplies) ||
                 absl::c_any_of(files.read, supplies) || absl::c_any_of(files.write, supplies) ||
                 (!kept_home_.empty() && HasOwnFile(kept_home_, file.name)));
  written_.push_back(entry);
  if (!entry.in_use) {
    notes.push_back(absl::StrCat("Its workers have a ~/", file.name,
                                 " of their own, which stays. Add to it what ", entry.path,
                                 " has."));
  }
  if (named || !entry.in_use) return absl::OkStatus();
  return editor_.Set(profile.name, "filesystem.home_files." + TomlString(file.name),
                     TomlString(relative));
}

absl::Status SettingsFiles::CheckReplacesNothing(const policy::Access& old,
                                                 const policy::Access& now) const {
  for (const Written& each : written_) {
    const auto has_it = [&each](const policy::Access& access) {
      return absl::c_any_of(
          access.profile.filesystem.home_files,
          [&each](const policy::Grant& grant) { return grant.from == each.path; });
    };
    if (has_it(old) || !has_it(now)) continue;
    const std::string home = KeptHome(editor_.before(), old);
    if (home.empty() || !HasOwnFile(home, each.file.name)) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "profile ", Quoted(old.profile.name), " would inherit a ~/", each.file.name,
        " in place of its workers' own. Move theirs away first, or give the hosts by name."));
  }
  return absl::OkStatus();
}

void SettingsFiles::Keep(std::vector<std::string>& notes) {
  for (const Written& each : std::exchange(written_, {})) {
    if (!each.in_use) continue;
    // With no home yet, no worker is running.
    const absl::Status put =
        kept_home_.empty() ? absl::UnavailableError("") : PutInHome(kept_home_, each.file);
    notes.push_back(absl::StrCat(
        "Its workers get ", each.path, " as ~/", each.file.name, ", anew at each start",
        put.ok() || absl::IsNotFound(put) ? "." : ", but for those that are running now."));
  }
}

}  // namespace spawnd::cli
