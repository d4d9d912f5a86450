#pragma once

#include <functional>
#include <vector>

#include "helpers/rpc/broker_link.h"

namespace spawnd::rpc {

// The most output in one event.
inline constexpr size_t kPieceBytes = 64 << 10;

// The far ends of one worker's standard streams. Nothing here blocks.
class WorkerStreams {
 public:
  enum class Source { kOutput, kTerminal, kError };
  using Sink = std::function<void(Source, absl::string_view)>;

  // `owner` is woken when a stream is ready.
  explicit WorkerStreams(Task& owner) : owner_(owner) {}
  WorkerStreams(const WorkerStreams&) = delete;
  ~WorkerStreams() { Close(); }

  // Before the broker is asked.
  void Expect(const v1::Stdio& stdio);
  // Takes the descriptors that came with Started.
  void Open(const ToHelper::Streams& has, std::vector<UniqueFd> fds);
  void Close();
  // Has the owner woken for input that is waiting, and with `reading` for output.
  absl::Status Watch(bool reading);

  bool takes_input() const { return !input_ended_ && input_fd() >= 0; }
  bool input_ended() const { return input_ended_; }
  void Type(const std::string& bytes);
  // Closes a pipe, into which all must have been fed. A terminal gets its end-of-file key, and with
  // `for_good` takes no more either.
  void EndInput(bool for_good);
  // Passes on what was typed. What the worker no longer reads is dropped.
  void Feed();
  size_t unfed() const { return unfed_.size(); }

  // Negative if there is none.
  int terminal() const { return terminal_.get(); }
  absl::Status Resize(const v1::ExecRequest::Resize& size);

  // One piece of each, so that an output that never pauses does not shut out another.
  void Read(const Sink& sink);
  // The worker has ended, so its outputs end with what they hold now.
  void NoteExit();
  bool all_read() const;

 private:
  struct Output {
    const UniqueFd& fd;
    Source source;
    bool done = true;
    size_t left = SIZE_MAX;  // How much more the worker can have written, once it has ended.
  };

  int input_fd() const { return typed_ ? terminal_.get() : input_.get(); }

  Task& owner_;
  UniqueFd input_;
  UniqueFd output_;
  UniqueFd error_;
  UniqueFd terminal_;
  Output outputs_[3] = {
      {output_, Source::kOutput}, {terminal_, Source::kTerminal}, {error_, Source::kError}};
  absl::Status setup_;
  bool exited_ = false;
  bool typed_ = false;  // Its input is the terminal.
  Buffer unfed_;
  bool in_line_ = false;
  bool input_ended_ = false;
};

// Bytes that are no message give an empty one, which asks for nothing valid.
v1::ExecRequest ParseExecRequest(const std::string& bytes);

// An ExecEvent that holds `bytes`.
v1::ExecEvent OutputEvent(bool is_error, absl::string_view bytes);

// Has the broker signal the worker of its call of this number.
absl::Status SignalWorker(BrokerLink& link, uint64_t call, const v1::ExecRequest::Signal& signal);

}  // namespace spawnd::rpc
