#include "helpers/rpc/worker_streams.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/streams/last_output.h"
#include "base/streams/terminal_input.h"
#include "helpers/rpc/call.h"
#include "proto/checks.h"

namespace spawnd::rpc {

void WorkerStreams::Expect(const v1::Stdio& stdio) {
  typed_ = stdio.input() == v1::Stdio::MODE_TERMINAL ||
           (stdio.input() == v1::Stdio::MODE_UNSPECIFIED && stdio.has_terminal());
}

void WorkerStreams::Open(const ToHelper::Streams& has, std::vector<UniqueFd> fds) {
  auto next = fds.begin();
  for (const auto& [present, fd] : {std::pair(has.input(), &input_),
                                    {has.output(), &output_},
                                    {has.error(), &error_},
                                    {has.terminal(), &terminal_}}) {
    if (!present) continue;
    *fd = std::move(*next++);
    setup_.Update(SetNonBlocking(fd->get(), true));
  }
  for (Output& output : outputs_) output.done = !output.fd.valid();
}

void WorkerStreams::Close() {
  for (UniqueFd* fd : {&input_, &output_, &error_, &terminal_}) {
    owner_.Unwatch(fd->get());
    fd->Reset();
  }
  for (Output& output : outputs_) output.done = true;
  unfed_.Drop(unfed_.size());
}

absl::Status WorkerStreams::Watch(bool reading) {
  RETURN_IF_ERROR(setup_);
  std::map<int, uint32_t> events;
  for (const Output& output : outputs_) {
    events[output.fd.get()] = reading && !output.done ? uint32_t{EPOLLIN} : 0;
  }
  events[input_fd()] |= unfed_.size() != 0 && !exited_ ? uint32_t{EPOLLOUT} : 0;
  for (const auto& [fd, wanted] : events) RETURN_IF_ERROR(owner_.Watch(fd, wanted));
  return absl::OkStatus();
}

void WorkerStreams::Type(const std::string& bytes) {
  if (bytes.empty() || !takes_input()) return;
  unfed_.Add(bytes);
  in_line_ = bytes.back() != '\n' && bytes.back() != '\r';
}

void WorkerStreams::EndInput(bool for_good) {
  if (input_ended_) return;
  input_ended_ = for_good || !typed_;
  owner_.Unwatch(input_.get());
  input_.Reset();
  if (typed_) unfed_.Add(EndOfInputKeys(terminal_.get(), std::exchange(in_line_, false)));
}

void WorkerStreams::Feed() {
  if (unfed_.size() == 0 || !setup_.ok()) return;
  const ssize_t written = write(input_fd(), unfed_.view().data(), unfed_.size());
  // A full terminal gives EAGAIN even when its other side has closed.
  pollfd hung_up = {input_fd()};
  if (written < 0 && errno == EAGAIN && poll(&hung_up, 1, 0) == 0) return;
  unfed_.Drop(written < 0 ? unfed_.size() : written);
}

absl::Status WorkerStreams::Resize(const v1::ExecRequest::Resize& size) {
  if (!terminal_.valid() || std::min(size.rows(), size.columns()) == 0 ||
      std::max(size.rows(), size.columns()) > UINT16_MAX) {
    return Refuse(reason::kInvalidRequest,
                  "resize needs a terminal, and from 1 to 65535 rows and columns.");
  }
  const winsize window = {static_cast<uint16_t>(size.rows()),
                          static_cast<uint16_t>(size.columns())};
  return Check(ioctl(terminal_.get(), TIOCSWINSZ, &window), "cannot resize the terminal");
}

void WorkerStreams::Read(const Sink& sink) {
  for (Output& output : outputs_) {
    if (output.done) continue;
    char buffer[kPieceBytes];
    const size_t most = setup_.ok() ? std::min(sizeof(buffer), output.left) : 0;
    const ssize_t got = read(output.fd.get(), buffer, most);
    // A terminal ends with EIO.
    output.done = got == 0 || (got < 0 && (errno != EAGAIN || exited_));
    if (got <= 0) continue;
    if (exited_) output.left -= got;
    sink(output.source, {buffer, static_cast<size_t>(got)});
  }
}

void WorkerStreams::NoteExit() {
  exited_ = true;
  for (Output& output : outputs_) output.left = LastOutputBytes(output.fd.get());
}

bool WorkerStreams::all_read() const { return std::ranges::all_of(outputs_, &Output::done); }

v1::ExecRequest ParseExecRequest(const std::string& bytes) {
  v1::ExecRequest request;
  if (!ParseRequest(bytes, request)) request.Clear();
  return request;
}

v1::ExecEvent OutputEvent(bool is_error, absl::string_view bytes) {
  v1::ExecEvent event;
  (is_error ? event.mutable_stderr() : event.mutable_stdout())->assign(bytes.data(), bytes.size());
  return event;
}

absl::Status SignalWorker(BrokerLink& link, uint64_t call, const v1::ExecRequest::Signal& signal) {
  RETURN_IF_ERROR(CheckSignal(signal.signal()));
  ToBroker frame;
  frame.set_call(call);
  *frame.mutable_signal_worker() = signal;
  link.Send(frame);
  return absl::OkStatus();
}

}  // namespace spawnd::rpc
