#include "client/cli/edit/policy_editor.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <csignal>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/broker_access.h"
#include "client/cli/edit/staged_file.h"
#include "client/cli/every_broker.h"
#include "client/cli/policy/common.h"
#include "policy/model/load/trusted_files.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {
namespace {

using policy::Review;
using policy::SourceFile;

constexpr absl::Duration kLockPatience = absl::Minutes(2);

// Of the directory, because the file is replaced.
absl::StatusOr<UniqueFd> LockPolicy(const std::string& path) {
  const std::string directory = Dirname(RealPath(path));
  UniqueFd lock(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  RETURN_IF_ERROR(Check(lock.get(), "cannot open ", directory));
  const absl::Time deadline = absl::Now() + kLockPatience;
  while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return ErrnoError("cannot lock ", directory);
    if (absl::Now() > deadline) {
      return absl::UnavailableError(
          absl::StrCat("another program has had ", directory,
                       " locked for two minutes. End it, and try again."));
    }
    absl::SleepFor(absl::Milliseconds(20));
  }
  return lock;
}

bool HasPolicy(const v1::BrokerStatus& broker, const std::string& path) {
  return !broker.policy_path().empty() && RealPath(broker.policy_path()) == RealPath(path);
}

// Calls `ask` for the running broker and each private one, if its policy is the one at `path`.
absl::Status AskBrokersOf(
    const std::string& path, const GlobalOptions& global,
    absl::FunctionRef<absl::Status(const Client&, const v1::BrokerStatus&)> ask) {
  const absl::Status asked = AskEveryBroker(global, [&](const Client& client, const std::string&) {
    const absl::StatusOr<v1::ListResponse> list = client.List();
    // Another user's broker may not talk to this one at all.
    if (RefusalReason(list.status()) == reason::kCallerNotAllowed.name) return absl::OkStatus();
    RETURN_IF_ERROR(list.status());
    return HasPolicy(list->broker(), path) ? ask(client, list->broker()) : absl::OkStatus();
  });
  return absl::IsNotFound(asked) ? absl::OkStatus() : asked;
}

KeyPath KeyOfProfile(const std::string& profile, const std::string& key) {
  return PartsOfKey(absl::StrCat("profiles.", TomlString(profile), ".", key));
}

absl::Status Rewrite(SourceFile& file, absl::StatusOr<std::string> text) {
  if (!text.ok()) {
    return absl::Status(text.status().code(),
                        absl::StrCat("cannot edit ", file.path, ": ", text.status().message(),
                                     ". Make this change by hand."));
  }
  file.text = *std::move(text);
  return absl::OkStatus();
}

// `old` is what was read. Whoever edits by hand takes no lock.
absl::Status ReplaceFiles(const std::vector<SourceFile>& old, const std::vector<SourceFile>& now) {
  std::vector<StagedFile> drafts;
  // Ready beforehand, so that undoing needs no room on the disk.
  std::vector<StagedFile> backups;
  for (size_t i = 0; i < now.size(); ++i) {
    if (now[i].text == old[i].text) continue;
    ASSIGN_OR_RETURN(StagedFile draft, StagedFile::Replacing(now[i].path, now[i].text));
    ASSIGN_OR_RETURN(StagedFile backup, StagedFile::Replacing(old[i].path, old[i].text));
    drafts.push_back(std::move(draft));
    backups.push_back(std::move(backup));
  }
  for (const SourceFile& file : old) {
    if (ReadFile(file.path, policy::kMaxPolicyBytes).value_or("") == file.text) continue;
    return absl::AbortedError(file.path + " has just been changed by someone else. Try again.");
  }
  for (size_t i = 0; i < drafts.size(); ++i) {
    const absl::Status committed = drafts[i].Commit();
    if (committed.ok()) continue;
    while (i > 0) backups[--i].Commit().IgnoreError();
    return committed;
  }
  return absl::OkStatus();
}

absl::Status CreatePolicy(const SourceFile& file, const policy::ReviewOptions& options) {
  ASSIGN_OR_RETURN(StagedFile draft, StagedFile::Creating(file.path, file.text, 0600));
  RETURN_IF_ERROR(draft.Commit());
  // A broker refuses a policy in a directory that others can write.
  absl::Status loaded = Review::Load(file.path, options).status();
  if (!loaded.ok()) unlink(file.path.c_str());
  return loaded;
}

absl::StatusOr<std::unique_ptr<Review>> ReviewOf(const std::vector<SourceFile>& files,
                                                 policy::ReviewOptions options) {
  options.files = &files;
  return Review::Load(files[0].path, options);
}

}  // namespace

absl::Status CheckNotInSandbox() {
  // A profile can unset the variable, and the first process of a container may be the engine's.
  if (getenv("SPAWND_PROFILE") == nullptr &&
      !ReadFile("/proc/1/comm", 64).value_or("").starts_with("spawnd-")) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      "this command does not work inside a sandbox. Run it in a terminal outside.");
}

absl::StatusOr<std::string> PolicyInUse(const Arguments& arguments) {
  if (!arguments.global.policy.empty()) return DraftPath(arguments);
  const absl::StatusOr<Client> client = ConnectToRunning(arguments.global);
  if (absl::IsNotFound(client.status())) return DraftPath(arguments);
  RETURN_IF_ERROR(client.status());
  ASSIGN_OR_RETURN(const v1::ListResponse list, client->List());
  if (list.broker().policy_path().empty()) return DraftPath(arguments);
  return list.broker().policy_path();
}

absl::StatusOr<std::unique_ptr<PolicyEditor>> PolicyEditor::Open(const Arguments& arguments,
                                                                 const std::string& path,
                                                                 const std::string& first_text) {
  RETURN_IF_ERROR(CheckNotInSandbox());
  // Past a limit on a file's size, a write must fail and be undone.
  signal(SIGXFSZ, SIG_IGN);
  std::unique_ptr<PolicyEditor> editor(new PolicyEditor);
  editor->global_ = arguments.global;
  policy::ReviewOptions& options = editor->options_;
  ASSIGN_OR_RETURN(options, ReviewOptionsFor(arguments, path));
  if (const absl::StatusOr<Client> client = ConnectToRunning(arguments.global); client.ok()) {
    const absl::StatusOr<v1::ListResponse> list = client->List();
    if (list.ok() && HasPolicy(list->broker(), path)) {
      options.system = list->broker().system();
      if (options.state_dir.empty()) options.state_dir = list->broker().state_dir();
    }
  }
  const auto is_absent = [&path] {
    struct stat info;
    return lstat(path.c_str(), &info) != 0 && errno == ENOENT;
  };
  if (is_absent() && first_text.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no policy at ", path, ". Write one with `spawnctl init`."));
  }
  if (is_absent()) RETURN_IF_ERROR(MakeDirectories(Dirname(path), 0700));
  ASSIGN_OR_RETURN(editor->lock_, LockPolicy(path));
  editor->is_new_ = is_absent() && !first_text.empty();
  editor->files_ = {{.path = path, .text = first_text}};
  if (!editor->is_new_) {
    const absl::StatusOr<std::unique_ptr<Review>> loaded = Review::Load(path, options);
    if (!loaded.ok()) {
      return absl::Status(loaded.status().code(),
                          absl::StrCat("the policy does not load, so it was left as it is:\n",
                                       loaded.status().message()));
    }
    editor->files_ = (*loaded)->policy().files;
  }
  // From memory, like the drafts that it is compared with.
  ASSIGN_OR_RETURN(editor->before_, ReviewOf(editor->files_, options));
  return editor;
}

absl::StatusOr<SourceFile*> PolicyEditor::FileOf(const std::string& profile) {
  edited_.push_back(profile);
  const absl::StatusOr<const policy::Access*> known = before_->Find(profile);
  if (!known.ok()) {
    // One that AddProfile() has made.
    const auto is_its = [&profile](const Scope& scope) {
      return scope.path == KeyPath{"profiles", profile};
    };
    if (absl::c_any_of(Outline(files_[0].text), is_its)) return files_.data();
    return known.status();
  }
  const std::string path = before_->PlaceOf((*known)->profile, "").file;
  return &*absl::c_find_if(files_, [&path](const SourceFile& file) { return file.path == path; });
}

absl::Status PolicyEditor::Append(const std::string& profile, const std::string& key,
                                  const std::vector<std::string>& values) {
  if (values.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(SourceFile* const file, FileOf(profile));
  const KeyPath path = KeyOfProfile(profile, key);
  std::vector<std::string> items = values;
  if (Defines(file->text, KeyOfProfile(profile, "extends")) && !Defines(file->text, path)) {
    items.insert(items.begin(), TomlString("..."));
  }
  return Rewrite(*file, WithItems(file->text, path, items));
}

absl::Status PolicyEditor::Set(const std::string& profile, const std::string& key,
                               const std::string& value) {
  ASSIGN_OR_RETURN(SourceFile* const file, FileOf(profile));
  return Rewrite(*file, WithValue(file->text, KeyOfProfile(profile, key), value));
}

absl::Status PolicyEditor::AddProfile(const std::string& text) {
  for (const Scope& scope : Outline(text)) {
    if (scope.path.size() < 2 || !before_->profiles().contains(scope.path[1])) continue;
    return absl::AlreadyExistsError(absl::StrCat(before_->path(), " has a profile ",
                                                 Quoted(scope.path[1]), ". Choose another name."));
  }
  return Rewrite(files_[0], WithTables(files_[0].text, text));
}

absl::StatusOr<std::unique_ptr<Review>> PolicyEditor::Draft() const {
  size_t bytes = 0;
  for (const SourceFile& file : files_) bytes += file.text.size();
  absl::StatusOr<std::unique_ptr<Review>> draft =
      bytes > policy::kMaxPolicyBytes ? absl::OutOfRangeError("it would be past the limit of 8 MiB")
                                      : ReviewOf(files_, options_);
  if (draft.ok()) return draft;
  return absl::Status(
      draft.status().code(),
      absl::StrCat("with this change the policy would not load, so it was left as it is:\n",
                   draft.status().message()));
}

absl::StatusOr<PolicyEditor::Outcome> PolicyEditor::Preview() const {
  ASSIGN_OR_RETURN(const std::unique_ptr<Review> draft, Draft());
  Outcome outcome = {.changes = policy::ChangesBetween(*before_, *draft)};
  for (size_t i = 0; i < files_.size(); ++i) {
    if (is_new_ || files_[i].text != before_->policy().files[i].text) {
      outcome.files.push_back(files_[i].path);
    }
  }
  for (const auto& [name, profile] : before_->policy().profiles) {
    if (profile != draft->policy().profiles.at(name) && !absl::c_linear_search(edited_, name)) {
      outcome.heirs.push_back(name);
    }
  }
  if (!outcome.files.empty()) outcome.report = ChangesText(*before_, *draft, outcome.changes);
  if (!outcome.heirs.empty()) {
    absl::StrAppend(&outcome.report,
                    "Through `extends`, this also reaches: ", absl::StrJoin(outcome.heirs, ", "),
                    ".\n");
  }
  for (const auto& [name, access] : draft->profiles()) {
    const std::vector<policy::Excess> excesses = draft->Excesses(access);
    if (excesses.empty()) continue;
    const std::string exceeds =
        absl::StrCat("the ceiling ", draft->ceiling().path, " at ", excesses[0].ToString());
    // The reload would take its running workers' network and agent away.
    const auto old = before_->profiles().find(name);
    if (old != before_->profiles().end() && before_->Excesses(old->second).empty()) {
      return absl::PermissionDeniedError(
          absl::StrCat("with this change profile ", Quoted(name), " would exceed ", exceeds,
                       ", so the policy was left as it is. Ask the machine's administrator."));
    }
    if (!absl::c_linear_search(edited_, name) && old != before_->profiles().end()) continue;
    absl::StrAppend(&outcome.report, "Profile ", Quoted(name), " is refused while it exceeds ",
                    exceeds, ". `spawnctl policy check` lists what to narrow.\n");
  }
  return outcome;
}

absl::StatusOr<PolicyEditor::Outcome> PolicyEditor::Save() {
  ASSIGN_OR_RETURN(Outcome outcome, Preview());
  const std::string& path = before_->path();
  bool behind = false;
  if (!is_new_) {
    AskBrokersOf(path, global_, [&behind](const Client&, const v1::BrokerStatus& broker) {
      behind |= broker.policy_changed();
      return absl::OkStatus();
    }).IgnoreError();
  }
  RETURN_IF_ERROR(is_new_ ? CreatePolicy(files_[0], options_)
                          : ReplaceFiles(before_->policy().files, files_));
  for (const std::string& file : outcome.files) {
    absl::StrAppend(&outcome.report, "Wrote ", Printable(file), ".\n");
  }
  if (outcome.files.empty() && !behind) return outcome;

  const absl::Status asked =
      AskBrokersOf(path, global_, [&outcome](const Client& client, const v1::BrokerStatus&) {
        RETURN_IF_ERROR(client.Reload(/*stop_revoked=*/false).status());
        ++outcome.reloaded;
        return absl::OkStatus();
      });
  if (outcome.reloaded > 0) {
    absl::StrAppend(&outcome.report, "Reloaded ", outcome.reloaded,
                    outcome.reloaded == 1 ? " broker" : " brokers",
                    behind ? ", also with earlier edits that had not been loaded.\n" : ".\n");
  }
  if (!asked.ok()) {
    outcome.reload = absl::Status(
        asked.code(), absl::StrCat("the policy is saved, but a broker may not have it: ",
                                   asked.message(), "\nThen run `spawnctl reload`."));
  }
  return outcome;
}

}  // namespace spawnd::cli
