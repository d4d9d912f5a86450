#include "helpers/git/risks/checker.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/daemon/event.h"
#include "base/paths.h"
#include "base/status.h"
#include "helpers/git/files.h"

namespace spawnd::git {
namespace {

constexpr char kProjectCode = 'P';
constexpr char kGlobalFiles = 'U';
constexpr char kIndex = 'I';
constexpr char kTrusted[] = "trusted";

// So that covers come back while there is much to check.
constexpr absl::Duration kTurn = absl::Milliseconds(20);
constexpr absl::Duration kMostDelay = absl::Seconds(10);

}  // namespace

Checker::Checker(const Settings& settings, const Journal& globals, Watcher& watcher,
                 const Notify& notify)
    : settings_(settings),
      watcher_(watcher),
      notify_(notify),
      context_{settings, globals, watcher, std::bind_front(&Checker::IsAccepted, this), accepting_},
      aside_(settings, notify) {
  if (settings_.guard()) watcher_.MakeStale({kGlobalFiles});
}

void Checker::Inherit(const Journal& journal) {
  accepted_.insert(journal.accepted().begin(), journal.accepted().end());
}

void Checker::NoteChanges(const std::set<std::string>& notable_paths) {
  for (const std::string& path : notable_paths) {
    const std::string name = Basename(path);
    const bool dot_git = absl::EqualsIgnoreCase(name, ".git");
    if (dot_git) watcher_.MakeStale(kWorkTree + Dirname(path));
    if (!settings_.guard()) continue;
    if (dot_git || absl::EqualsIgnoreCase(name, "HEAD") || name == "config") {
      for (const char kind : {kGitDirectory, kIndex})
        watcher_.MakeStale(kind + (dot_git ? path : Dirname(path)));
    }
    if (IsRunByOtherTools(path)) watcher_.MakeStale(kProjectCode + path);
  }
}

std::vector<std::string> Checker::StaleResults() const {
  std::vector<std::string> results;
  for (const std::string& result : watcher_.stale()) {
    if (absl::ascii_isupper(result[0])) results.push_back(result);
  }
  return results;
}

const Findings& Checker::Examine(const std::string& result) {
  const auto examine = result[0] == kGitDirectory  ? ExamineGitDirectory
                       : result[0] == kIndex       ? ExamineIndex
                       : result[0] == kWorkTree    ? ExamineWorkTree
                       : result[0] == kProjectCode ? ExamineProjectCode
                                                   : ExamineGlobalFiles;
  watcher_.Reset(result);
  const std::string path = result.substr(1);
  Findings found = examine(context_, result, path);
  if (result[0] != kIndex) ++findings_version_;
  if (!found.status.ok()) {
    watcher_.MakeStale(result);
  } else if (!path.empty() && !LookOrAbsent(path).exists()) {
    // It is notable again if it comes back.
    static const Findings kNone;
    watcher_.Reset(result);
    findings_.erase(result);
    return kNone;
  }
  return findings_[result] = std::move(found);
}

bool Checker::IsAccepted(const std::string& key) const {
  return accepting_ || accepted_.contains(key) || IsMarked(settings_, "allowed", NameFor(key));
}

absl::Status Checker::Accept() {
  accepting_ = true;
  backlog_.clear();
  for (const std::string& result : StaleResults()) RETURN_IF_ERROR(Examine(result).status);
  deep_ = watcher_.too_deep();
  if (std::exchange(findings_accepted_, findings_version_) == findings_version_) {
    return absl::OkStatus();
  }
  std::set<std::string> keys;
  for (const auto& [result, found] : findings_) {
    for (const Risk& risk : found.risks) keys.insert(risk.key);
  }
  if (keys != accepted_) ++accepted_version_;
  accepted_ = std::move(keys);
  return absl::OkStatus();
}

void Checker::Trust(const std::set<std::string>& directories) {
  if (directories == trusted_paths_ && !watcher_.IsStale(kTrusted)) return;
  watcher_.Reset(kTrusted);
  trusted_paths_ = directories;
  trusted_.clear();
  for (const std::string& path : directories) {
    watcher_.NeedName(kTrusted, path);
    if (const FileInfo info = LookOrAbsent(path); info.exists()) trusted_.insert(info.id);
  }
}

absl::Status Checker::Enforce(When when) {
  accepting_ = false;
  if (watcher_.IsStale(kTrusted)) trusted_.clear();
  if (when != When::kAtOnce) {
    for (const std::string& result : std::exchange(waiting_, {})) watcher_.MakeStale(result);
  }
  if (when == When::kAtEnd) {
    for (const std::string& result : std::exchange(awaiting_index_, {})) watcher_.MakeStale(result);
  }
  const absl::Time start = MonotonicNow();
  const bool resumed = behind() && when != When::kAtEnd;
  if (!resumed) {
    backlog_ = StaleResults();
    backlog_time_ = start;
  }
  absl::Status status;
  while (behind() && (when == When::kAtEnd || MonotonicNow() < start + kTurn)) {
    const std::string result = std::move(backlog_.back());
    backlog_.pop_back();
    const absl::Status judged = Judge(result, when);
    if (judged.ok()) continue;
    watcher_.MakeStale(result);
    if (status.ok() || absl::IsAborted(status)) status = judged;
  }
  // What went stale meanwhile is next.
  if (resumed && !behind()) status.Update(absl::AbortedError("there is more to check"));
  return status;
}

absl::Status Checker::CheckPace() const {
  const bool late = behind() && MonotonicNow() > backlog_time_ + kMostDelay;
  if (!late && !aside_.flooded()) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(late ? "its repositories change faster than they can be checked"
                        : "over 1000 things had to be set aside",
                   ". Work with so many repositories in /tmp"));
}

absl::Status Checker::Judge(const std::string& result, When when) {
  const Findings& found = Examine(result);
  const bool is_new = !found.repository.empty() && !accepted_.contains(found.repository);
  std::map<std::pair<std::string, Risk::Kind>, std::vector<const Risk*>> groups;
  Risk head = {
      .kind = Risk::Kind::kFile, .what = "the mark of a repository", .key = found.repository};
  for (const Risk& risk : found.risks) {
    if (risk.kind == Risk::Kind::kRepository) {
      head.path = risk.path;
      // The person's repositories get covers, which would keep a worker from removing its own.
      if (is_new) Mark(settings_, "made", NameFor(risk.directory_id)).IgnoreError();
    } else if (risk.kind == Risk::Kind::kRebase || !settings_.guard() ||
               !IsWritable(settings_, risk.path) || IsAccepted(risk.key)) {
      continue;
    } else if (trusted_.contains(risk.directory_id)) {
      accepted_.insert(risk.key);
      ++accepted_version_;
    } else if (risk.awaits_index && when != When::kAtEnd) {
      awaiting_index_.insert(result);
    } else if (risk.can_wait && when == When::kAtOnce) {
      waiting_.insert(result);
    } else if (risk.kind != Risk::Kind::kProjectCode) {
      // Or dressing a directory up as a repository would get a protected file moved.
      const bool spared = is_new && IsProtected(settings_, risk.path);
      const Risk& taken = spared ? head : risk;
      groups[{taken.path, taken.kind}].push_back(&taken);
    } else if (!IsHidden(settings_, risk.path) && reported_.insert(risk.path).second) {
      notify_(Notice::RUNS_ON_HOST, risk.path,
              absl::StrCat(Named(settings_, risk.path),
                           " changed while the worker ran. Programs on the host run commands from "
                           "it, so read it first"),
              "");
    }
  }
  absl::Status status = found.status;
  for (const auto& [where, risks] : groups) {
    const absl::Status put = aside_.Put(risks);
    // Whatever came of it, only a look that finds nothing counts.
    const bool may_pass = put.ok() || absl::IsNotFound(put) || absl::IsFailedPrecondition(put);
    status.Update(may_pass ? absl::AbortedError(where.first + " keeps changing") : put);
  }
  return status;
}

absl::Status Checker::Finish() {
  absl::Status status;
  for (const std::string& path : watcher_.too_deep()) {
    if (!settings_.guard() || deep_.contains(path) || !IsWritable(settings_, path)) continue;
    RETURN_IF_ERROR(aside_.Lift(path));
    status = absl::AbortedError("its directories are too deep");
  }
  RETURN_IF_ERROR(status);
  aside_.Collect();
  reported_.clear();
  return absl::OkStatus();
}

}  // namespace spawnd::git
