#include "broker/sandboxes/guard/session.h"

#include "absl/strings/strip.h"
#include "base/ipc/frame.h"
#include "base/refusal.h"
#include "base/text.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxUpdateBytes = 32 << 20;
constexpr size_t kMaxSessionNotices = 256;
constexpr int kMaxConfirmations = 10;
constexpr size_t kMaxNoticeBytes = 8 << 10;
// The first look reads every directory of the workspace.
constexpr absl::Duration kGuardPatience = absl::Minutes(2);

absl::Status Gone() { return absl::UnavailableError("it has stopped. Try again"); }

absl::Status Send(int socket, const git::Progress& progress) {
  return SendMessage(socket, progress, {}, MSG_DONTWAIT).ok() ? absl::OkStatus() : Gone();
}

}  // namespace

GuardSession::GuardSession(std::shared_ptr<GuardHelper> helper, git::Begin begin)
    : helper_(std::move(helper)), begin_(std::move(begin)), asked_(Ask()) {}

// The helper checks when the socket closes, but the broker may be gone before it has.
// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
GuardSession::~GuardSession() {
  if (open_) End(/*lingers=*/false).IgnoreError();
}

absl::Status GuardSession::Ask() {
  covers_ = helper_->covers();
  begin_.set_version(covers_ == nullptr ? 0 : covers_->version);
  ASSIGN_OR_RETURN(socket_, helper_->Open(begin_));
  return absl::OkStatus();
}

absl::Status GuardSession::Failure(const absl::Status& why) const {
  if (why.ok() || !ReasonOf(why).empty()) return why;
  const std::string message = Printable(why.message().substr(0, kMaxNoticeBytes));
  return Refuse(
      reason::kGuardFailed,
      begin_.restore().empty()
          ? absl::StrCat("spawnd-git cannot guard ", Printable(helper_->settings().trees(0).path()))
          : "cannot restore " + begin_.restore(),
      ": ", absl::StripSuffix(message, "."), ".");
}

absl::Status GuardSession::Receive() {
  absl::StatusOr<git::Update> update = ReceiveMessage<git::Update>(socket_.get(), kMaxUpdateBytes);
  if (!update.ok()) return Gone();
  last_ = *std::move(update);
  for (const git::Notice& notice : last_.notices()) {
    if (++notice_count_ <= kMaxSessionNotices) notices_.push_back(notice);
  }
  if (last_.version() != 0) {
    ASSIGN_OR_RETURN(covers_, helper_->Adopt(last_));
  }
  return absl::OkStatus();
}

absl::Status GuardSession::ReceiveBy(const WaitContext& wait) {
  pollfd fds[] = {{socket_.get(), POLLIN}};
  const absl::Status waited = wait.Poll(fds);
  if (!absl::IsDeadlineExceeded(waited)) return waited.ok() ? Receive() : waited;
  helper_->Kill();
  return absl::DeadlineExceededError(
      "it took over two minutes. Choose a smaller workspace, with no slow mount");
}

absl::Status GuardSession::AwaitAnswer(const WaitContext& wait) {
  RETURN_IF_ERROR(Failure(asked_));
  const WaitContext limited = wait.Within(kGuardPatience);
  absl::Status status = ReceiveBy(limited);
  // It was killed while it was idle.
  if (absl::IsUnavailable(status)) {
    helper_->Kill();
    status = Ask();
    if (status.ok()) status = ReceiveBy(limited);
  }
  if (status.ok() && !last_.failure().empty()) status = absl::UnknownError(last_.failure());
  open_ = status.ok() && !begin_.cwd().empty();
  return Failure(status);
}

absl::Status GuardSession::Exchange(const git::Progress& progress, const WaitContext& wait) {
  const WaitContext limited = wait.Within(kGuardPatience);
  last_.Clear();
  absl::Status status = Send(socket_.get(), progress);
  while (status.ok() && !last_.answers()) status = ReceiveBy(limited);
  return status;
}

absl::Status GuardSession::Confirm(const Cover& cover, const WaitContext& wait) {
  git::Progress progress;
  progress.set_starting(true);
  for (int round = 0; round < kMaxConfirmations; ++round) {
    progress.set_covered(covers_->version);
    // Not cancellable, or End() would take this answer for its own.
    RETURN_IF_ERROR(Failure(Exchange(progress, {})));
    RETURN_IF_ERROR(wait.Check());
    if (!last_.failure().empty()) return Failure(absl::UnknownError(last_.failure()));
    if (covers_->version == progress.covered()) return absl::OkStatus();
    RETURN_IF_ERROR(cover(covers_));
  }
  return Failure(absl::AbortedError("files that need a cover keep moving. Stop what moves them"));
}

absl::Status GuardSession::Work(const Cover& cover) {
  RETURN_IF_ERROR(Failure(Receive()));
  if (!last_.failure().empty()) return Failure(absl::UnknownError(last_.failure()));
  if (last_.version() == 0) return absl::OkStatus();
  const absl::Status covered = cover(covers_);
  // Its covers are fixed. With no word from here, the helper goes on reporting what is opened.
  if (absl::IsUnimplemented(covered)) return absl::OkStatus();
  RETURN_IF_ERROR(Failure(absl::Status(covered.code(), covered.message())));
  git::Progress progress;
  progress.set_covered(last_.version());
  return Failure(Send(socket_.get(), progress));
}

absl::Status GuardSession::End(bool lingers) {
  git::Progress progress;
  progress.set_ended(true);
  progress.set_lingers(lingers);
  absl::Status status = Exchange(progress, {});
  open_ = lingers && status.ok();
  if (status.ok() && last_.failure().empty()) return status;
  if (status.ok()) {
    status = absl::UnknownError(last_.failure());
  } else {
    // Another helper finishes the check from this one's journal.
    begin_.clear_cwd();
    asked_ = Ask();
    const absl::Status finished = AwaitAnswer({});
    if (!lingers || !finished.ok()) status = finished;
  }
  if (!status.ok()) helper_->unchecked = true;
  return Failure(status);
}

void GuardSession::Deliver(const Notify& notify) {
  for (const git::Notice& sent : std::exchange(notices_, {})) {
    v1::Notice notice;
    notice.set_reason(git::Notice::Reason_Name(sent.reason()));
    notice.set_message(Printable(sent.message().substr(0, kMaxNoticeBytes)) + ".");
    notice.set_path(ToUtf8(sent.path().substr(0, kMaxNoticeBytes)));
    notice.set_id(Printable(sent.id().substr(0, 32)));
    notify(std::move(notice), sent.logged());
  }
}

}  // namespace spawnd::broker
