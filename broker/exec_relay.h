#pragma once

#include <mutex>
#include <string>
#include <thread>

#include "broker/spawn/spawn_call.h"
#include "sandbox/host/job.h"

namespace spawnd::broker {

// Moves the bytes of one Exec, on a thread of its own. It reads from either side only when the
// other has taken the last piece, so it never holds more than one each way.
class ExecRelay {
 public:
  // `call` and `stopping` outlive this. It gives up when the call is cancelled or `stopping` is
  // raised.
  ExecRelay(SpawnCall& call, sandbox::Job& job, sandbox::Worker worker, bool terminal_input,
            const Event& stopping);
  ~ExecRelay() { Finish().IgnoreError(); }

  absl::Status Start();

  // From now on it does not use the job.
  void WorkerEnded();

  // The same, and waits until the caller has been given the rest of its output. An error is
  // the caller's bad message, for which the worker was killed, or says that output was lost.
  absl::Status Finish();

 private:
  struct Output {
    UniqueFd& fd;
    bool error;
    size_t left = SIZE_MAX;  // Counts once the worker has ended.
    bool done = !fd.valid();
  };

  absl::Status Run();
  absl::Status Obey(v1::ExecRequest& request);
  void EndInput();
  void Feed();
  void Pass(Output& output);
  int input_fd() const { return terminal_input_ ? worker_.terminal.get() : worker_.input.get(); }

  SpawnCall& call_;
  ExecStream& stream_;
  std::mutex mutex_;
  sandbox::Job* job_;
  sandbox::Worker worker_;
  const bool terminal_input_;
  const Event& stopping_;
  Event exited_;
  std::string input_;
  size_t fed_ = 0;
  bool in_line_ = false;
  bool input_ended_ = false;
  absl::Status outcome_;
  std::thread thread_;
};

}  // namespace spawnd::broker
