#include "helpers/rpc/detached/spawn.h"

#include <sys/ioctl.h>

#include <algorithm>

#include "base/daemon/event.h"
#include "base/refusal.h"
#include "helpers/rpc/detached/spawns.h"

namespace spawnd::rpc {
namespace {

// How far the worker may get ahead of its reader. More would make Ctrl-C slow to show.
constexpr size_t kMaxLeadBytes = 128 << 10;
// Apart, so that denials, of which a worker can cause any number, push out no notice.
constexpr size_t kMaxNoticeBytes = 256 << 10;
constexpr size_t kMaxDenialBytes = 32 << 10;
// Long enough for a program, even on another machine, to see the size in between.
constexpr absl::Duration kNudgeTime = absl::Milliseconds(250);

}  // namespace

DetachedSpawn::DetachedSpawn(Loop& loop, BrokerLink& link, DetachedSpawns& all)
    : Task(loop), link_(link), all_(all) {}

DetachedSpawn::~DetachedSpawn() { link_.Abandon(number_); }

absl::Status DetachedSpawn::Start(v1::Command& command, const ToHelper::Connection& origin) {
  groups_.insert(origin.groups().begin(), origin.groups().end());
  worker_.Expect(command.stdio());
  ToBroker frame;
  frame.set_connection(origin.number());
  frame.mutable_exec()->Swap(&command);
  ASSIGN_OR_RETURN(number_,
                   link_.Begin(std::move(frame), std::bind_front(&DetachedSpawn::Hear, this)));
  return absl::OkStatus();
}

void DetachedSpawn::Leave(Task& call) {
  calls_.erase(&call);
  if (reader.call != &call) return;
  reader = Reader();
  Wake();
}

void DetachedSpawn::WakeCalls() {
  for (Task* call : calls_) call->Wake();
}

bool DetachedSpawn::HasItsGroups(const ToHelper::Connection& connection) const {
  const std::set<uint32_t> theirs(connection.groups().begin(), connection.groups().end());
  return std::ranges::includes(theirs, groups_);
}

absl::Status DetachedSpawn::Resize(const v1::ExecRequest::Resize& size) {
  // A client may repeat the size with which it attached, before the program has seen the other.
  const bool same = size.rows() == true_size_.rows() && size.columns() == true_size_.columns();
  if (same && resize_time_ != absl::InfiniteFuture()) return absl::OkStatus();
  RETURN_IF_ERROR(worker_.Resize(size));
  resize_time_ = absl::InfiniteFuture();
  return absl::OkStatus();
}

absl::Status DetachedSpawn::Redraw(const v1::ExecRequest::Resize& size) {
  winsize now = {};
  ioctl(worker_.terminal(), TIOCGWINSZ, &now);
  const bool same = now.ws_row == size.rows() && now.ws_col == size.columns();
  if (!same) return Resize(size);
  // The kernel announces only a change, and many programs draw only after one.
  v1::ExecRequest::Resize other = true_size_ = size;
  other.set_rows(size.rows() > 1 ? size.rows() - 1 : 2);
  resize_time_ = MonotonicNow() + kNudgeTime;
  Wake();
  return worker_.Resize(other);
}

void DetachedSpawn::Work() {
  if (ending_) return;
  if (MonotonicNow() >= resize_time_) {
    resize_time_ = absl::InfiniteFuture();
    worker_.Resize(true_size_).IgnoreError();
  }
  WakeAt(resize_time_);
  const size_t unfed = worker_.unfed();
  worker_.Feed();
  if (unfed != 0 && worker_.unfed() == 0) WakeCalls();
  if (!WaitsForReader()) ReadOutput();
  const bool waits = WaitsForReader();
  if (waits) WakeAt(reader.patience);
  const absl::Status watching = worker_.Watch(!waits);
  if (watching.ok() || !failure_.ok()) return;
  // Its worker would block unseen.
  failure_ = watching;
  link_.Cancel(number_);
}

bool DetachedSpawn::WaitsForReader() const {
  return output_.end() - std::min(reader.offset, output_.end()) >= kMaxLeadBytes &&
         MonotonicNow() < reader.patience;
}

void DetachedSpawn::ReadOutput() {
  worker_.Read([this](WorkerStreams::Source source, absl::string_view bytes) {
    if (source == WorkerStreams::Source::kTerminal) screen_->Scan(bytes);
    const size_t before = output_.memory();
    output_.Add(source == WorkerStreams::Source::kError, bytes);
    if (output_.memory() > before) all_.NoteGrowth(output_.memory() - before);
    WakeCalls();
  });
}

void DetachedSpawn::Hear(const ToHelper& frame, std::vector<UniqueFd> fds) {
  WakeCalls();
  if (frame.has_streams()) {
    started_ = frame.reply();
    info_ = frame.info();
    if (frame.streams().terminal()) screen_ = std::make_unique<Screen>();
    worker_.Open(frame.streams(), std::move(fds));
    all_.Add(shared_from_this());
    return Wake();
  }
  if (frame.waiting()) return waiting.push_back(frame.reply());
  if (!frame.has_finish()) return KeepEvent(frame);

  for (worker_.NoteExit(); !worker_.all_read();) ReadOutput();
  worker_.Close();
  ending_ = frame;
  if (!failure_.ok()) {
    ending_->clear_reply();
    ToHelper::Finish& finish = *ending_->mutable_finish();
    finish.set_code(static_cast<int>(reason::kLimitExceeded.code));
    finish.set_reason(std::string(reason::kLimitExceeded.name));
    finish.set_message(absl::StrCat("the command was ended because its output could not be kept: ",
                                    failure_.message(), ". Raise the broker's limits."));
  }
  *info_.mutable_exited() = ExitOf(frame);
  if (started_.empty()) return;
  kept_ = link_.Keep();
  all_.NoteEnd(*this);
}

void DetachedSpawn::KeepEvent(const ToHelper& frame) {
  const bool is_denial = frame.droppable();
  events_.push_back({++last_event_, output_.end(), is_denial, frame.reply()});
  size_t& bytes = event_bytes_[is_denial ? 1 : 0];
  for (bytes += frame.reply().size(); bytes > (is_denial ? kMaxDenialBytes : kMaxNoticeBytes);) {
    const auto oldest = std::ranges::find(events_, is_denial, &Event::is_denial);
    bytes -= oldest->bytes.size();
    events_.erase(oldest);
  }
}

}  // namespace spawnd::rpc
