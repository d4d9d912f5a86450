#include "helpers/git/guard.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/daemon/event.h"
#include "helpers/git/files.h"

namespace spawnd::git {
namespace {

using When = Checker::When;

constexpr size_t kMaxRequestBytes = 64 << 10;
constexpr size_t kMaxNotices = 100;
// For a worker to finish a change, such as the two settings that `git push -u` writes.
constexpr absl::Duration kSettling = absl::Milliseconds(250);
constexpr absl::Duration kPolling = absl::Seconds(1);
// Each round of setting aside is followed by another look.
constexpr int kMaxRounds = 32;

bool IsNotable(const Settings& settings, const std::string& path, mode_t type) {
  return absl::EndsWithIgnoreCase(path, "/.git") || absl::EndsWithIgnoreCase(path, "/HEAD") ||
         (path.ends_with("/config") && !S_ISDIR(type)) || HasEnvFileName(path) ||
         IsRunByOtherTools(path) || MatchesHide(settings, path);
}

}  // namespace

Guard::Guard(Settings settings)
    : settings_(std::move(settings)),
      watcher_(settings_, std::bind_front(IsNotable, std::cref(settings_))) {
  started_ = Start();
}

absl::Status Guard::Start() {
  ASSIGN_OR_RETURN(unchecked_, journal_file_.Inherit(journal_));
  checker_.Inherit(journal_);
  if (settings_.guard()) ReadGlobals(settings_, journal_);
  return absl::OkStatus();
}

bool Guard::CommandsRunning() const {
  return absl::c_any_of(sessions_, [](const Session& session) { return session.is_command; });
}

// One session has it logged. With no caller to tell, it waits for the next command.
void Guard::Tell(Notice::Reason reason, const std::string& path, const std::string& message,
                 const std::string& id) {
  Notice notice;
  notice.set_reason(reason);
  notice.set_path(path);
  notice.set_message(message);
  notice.set_id(id);
  const bool heard = CommandsRunning();
  for (Session& session : sessions_) {
    if ((session.is_command || !heard) && ++session.notices <= kMaxNotices) {
      *session.next.add_notices() = notice;
      notice.set_logged(true);
    }
  }
  if (heard || static_cast<size_t>(journal_.untold_size()) >= kMaxNotices) return;
  *journal_.add_untold() = notice;
  journal_version_ = 0;
}

absl::Status Guard::TakeIn(bool poll) {
  absl::Status status = watcher_.Drain();
  if (poll && watcher_.polls()) status = watcher_.Poll();
  const std::set<std::string> changes = watcher_.TakeNotableChanges();
  checker_.NoteChanges(changes);
  view_.NoteChanges(changes);
  for (const std::string& path : watcher_.TakeOpened()) {
    if (!unchecked_) break;
    Tell(Notice::EXPOSED, path,
         absl::StrCat("the host replaced the hidden file ", Named(settings_, path),
                      ", and something opened it before it was covered again. If that was not you, "
                      "change the secrets in it"),
         "");
  }
  return status;
}

absl::Status Guard::SaveJournal() {
  if (journal_version_ == checker_.accepted_version()) return journal_file_.SetRunning(unchecked_);
  journal_.mutable_accepted()->Assign(checker_.accepted().begin(), checker_.accepted().end());
  RETURN_IF_ERROR(journal_file_.Write(journal_, unchecked_));
  journal_version_ = checker_.accepted_version();
  return absl::OkStatus();
}

// Sets aside until a look finds nothing. Aborted if a worker keeps that from happening.
absl::Status Guard::Inspect(Checker::When when) {
  absl::Status status = absl::AbortedError("");
  for (int round = 0; round < kMaxRounds && absl::IsAborted(status); ++round) {
    const absl::Status seen = TakeIn(/*poll=*/when != When::kAtOnce);
    status = checker_.Enforce(when);
    status.Update(seen);
    if (checker_.behind()) break;
  }
  return status;
}

// The check after a worker. If it was the `last`, what the host does from now on is the person's.
absl::Status Guard::Conclude(bool last) {
  absl::Status status = Inspect(When::kAtEnd);
  // Other workers are still at it, and have a check of their own to come.
  if (!last && absl::IsAborted(status)) status = absl::OkStatus();
  for (int round = 0; last && status.ok(); ++round) {
    status = checker_.Finish();
    if (!absl::IsAborted(status) || round == kMaxRounds) break;
    status = Inspect(When::kAtEnd);
  }
  status.Update(view_.Conclude(CommandsRunning()));
  // The host's git may have held its lock.
  for (int tries = 0; tries < 10 && view_.waiting(); ++tries) {
    absl::SleepFor(absl::Milliseconds(2));
    status.Update(view_.Update(/*settled=*/true, CommandsRunning()));
  }
  if (last && status.ok()) unchecked_ = false;
  status.Update(SaveJournal());
  return status;
}

// `sessions_` has the new one, but not yet as a command.
absl::Status Guard::Prepare(const Begin& begin) {
  RETURN_IF_ERROR(started_);
  if (!begin.restore().empty()) return Restore(settings_, begin.restore());
  const bool quiet = sessions_.size() == 1;
  const bool commands_running = CommandsRunning();
  Session& session = sessions_.back();
  session.cwd = begin.cwd();
  session.is_command = !session.cwd.empty();
  if (session.is_command && !journal_.untold().empty()) {
    session.next.mutable_notices()->Swap(journal_.mutable_untold());
    journal_version_ = 0;
  }
  if (unchecked_) {
    // What a dead helper's worker did is not this command's making.
    const bool is_command = std::exchange(session.is_command, session.is_command && !quiet);
    const absl::Status checked = quiet ? Conclude(/*last=*/true) : Inspect(When::kAtEnd);
    session.is_command = is_command;
    if (is_command && quiet) journal_.clear_untold();
    if (quiet || !absl::IsAborted(checked)) RETURN_IF_ERROR(checked);
  }
  if (!session.is_command) return SaveJournal();
  if (quiet) {
    RETURN_IF_ERROR(TakeIn(/*poll=*/true));
    RETURN_IF_ERROR(checker_.Accept());
  }
  RETURN_IF_ERROR(view_.Prepare(begin.cwd(), quiet, commands_running));
  if (quiet) {
    checker_.Trust(view_.closed_directories());
    // No worker was there to open anything.
    watcher_.Covered();
    watcher_.TakeOpened();
  }
  unchecked_ = true;
  return SaveJournal();
}

void Guard::Open(const Begin& begin, UniqueFd socket) {
  Session& session = sessions_.emplace_back(Session{.socket = std::move(socket)});
  session.sent = session.covered = begin.version();
  const absl::Status prepared = Prepare(begin);
  session.next.set_failure(std::string(prepared.message()));
  Send(session, /*answer=*/true);
  // The broker mounts these before the worker starts.
  session.covered = session.sent;
  if (prepared.ok() && session.is_command) return;
  Part(session);
  sessions_.pop_back();
}

// The broker is waiting for the last answer, so this does not take long.
void Guard::Part(Session& session) {
  pollfd fds[] = {{session.socket.get(), POLLOUT}};
  while (!session.outbox.empty() && PollUntil(fds, MonotonicNow() + kPolling).ok() &&
         fds[0].revents == POLLOUT && session.outbox.Flush(fds[0].fd).ok()) {
  }
}

bool Guard::Hear(Session& session) {
  const absl::StatusOr<Progress> progress =
      ReceiveMessage<Progress>(session.socket.get(), kMaxRequestBytes);
  if (progress.ok() && !progress->ended()) {
    session.covered = progress->covered();
    if (!progress->starting()) return true;
    absl::Status status = Inspect(When::kAtEnd);
    if (absl::IsAborted(status)) status = absl::OkStatus();
    status.Update(view_.Prepare(session.cwd, /*quiet=*/false, /*commands_running=*/true));
    session.next.set_failure(std::string(status.message()));
    session.next.set_answers(true);
    Send(session, /*answer=*/true);
    return true;
  }
  const bool lingers = progress.ok() && progress->lingers();
  // Nobody would read its notices.
  if (!progress.ok()) {
    session.is_command = false;
    session.notices = kMaxNotices;
  }
  if (unchecked_) {
    session.next.set_failure(std::string(Conclude(sessions_.size() == 1 && !lingers).message()));
  }
  session.is_command = false;
  session.next.set_answers(true);
  Send(session, /*answer=*/true);
  if (!lingers) Part(session);
  return lingers;
}

void Guard::Send(Session& session, bool answer) {
  // One list at a time, so that a broker that reads nothing costs no memory.
  if (session.sent != view_.version() && (answer || session.covered == session.sent)) {
    session.sent = view_.version();
    session.next.set_version(session.sent);
    session.next.mutable_covers()->Add(view_.covers().begin(), view_.covers().end());
  }
  if (answer || session.next.ByteSizeLong() != 0) {
    session.outbox.Add(std::exchange(session.next, {}).SerializeAsString());
  }
  if (!session.outbox.empty()) session.outbox.Flush(session.socket.get()).IgnoreError();
}

// While workers run. The covers come first: they are what a worker may be racing.
void Guard::Watch(bool due) {
  absl::Status status = TakeIn(/*poll=*/due);
  status.Update(view_.Update(due, CommandsRunning()));
  for (Session& session : sessions_) Send(session, /*answer=*/false);
  status.Update(Inspect(due ? When::kSettled : When::kAtOnce));
  status.Update(view_.Update(/*settled=*/false, CommandsRunning()));
  status.Update(SaveJournal());
  if (const absl::Status pace = checker_.CheckPace(); !pace.ok()) status = pace;
  // A worker that keeps changing things is checked again, and stopped if it cannot be.
  const bool passing = absl::IsAborted(status) || (absl::IsUnavailable(status) && !due);
  for (Session& session : sessions_) {
    if (!passing) session.next.set_failure(std::string(status.message()));
    Send(session, /*answer=*/false);
  }
  if (absl::c_all_of(sessions_,
                     [&](const Session& each) { return each.covered == view_.version(); })) {
    watcher_.Covered();
  }
  if (due) due_ = absl::InfiniteFuture();
  if (!status.ok() || checker_.waiting() || view_.waiting()) {
    due_ = std::min(due_, MonotonicNow() + kSettling);
  }
  if (watcher_.polls()) due_ = std::min(due_, MonotonicNow() + kPolling);
}

absl::Status Guard::Serve(int control) {
  while (true) {
    std::vector<pollfd> fds = {{control, POLLIN}, {watcher_.fd(), POLLIN}};
    for (const Session& session : sessions_) {
      const auto events = static_cast<short>(POLLIN | (session.outbox.empty() ? 0 : POLLOUT));
      fds.push_back({session.socket.get(), events});
    }
    RETURN_IF_ERROR(PollUntil(fds, sessions_.empty()   ? absl::InfiniteFuture()
                                   : checker_.behind() ? absl::InfinitePast()
                                                       : due_));
    auto session = sessions_.begin();
    for (const pollfd& fd : std::span(fds).subspan(2)) {
      const bool goes_on = (fd.revents & ~POLLOUT) == 0 || Hear(*session);
      session = goes_on ? std::next(session) : sessions_.erase(session);
    }
    if (fds[0].revents != 0) {
      std::vector<UniqueFd> socket;
      const absl::StatusOr<Begin> begin = ReceiveMessage<Begin>(control, kMaxRequestBytes, &socket);
      if (!begin.ok()) return absl::OkStatus();
      if (socket.size() == 1) Open(*begin, std::move(socket[0]));
      // It has said why, and the next command gets another.
      RETURN_IF_ERROR(started_);
    }
    if (unchecked_ && !sessions_.empty()) {
      Watch(MonotonicNow() >= due_);
    } else if (fds[1].revents != 0) {
      TakeIn(/*poll=*/false).IgnoreError();
    }
    CloseAgain();
  }
}

}  // namespace spawnd::git
