#include "sandbox/init/worker/streams.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <climits>
#include <tuple>

#include "base/ipc/socket.h"
#include "base/ipc/terminal.h"
#include "base/status.h"

namespace spawnd::sandbox {
namespace {

absl::Status AddStandard(Streams& streams, int number, WorkerSpec::Stream kind, int terminal) {
  UniqueFd& near = streams.near[number];
  const bool input = number == STDIN_FILENO;
  if (kind == WorkerSpec::DEV_NULL) {
    near.Reset(open("/dev/null", O_RDWR | O_CLOEXEC));
  } else if (kind == WorkerSpec::PIPE) {
    ASSIGN_OR_RETURN(auto pipe, MakePipe());
    near = std::move(input ? pipe.first : pipe.second);
    streams.far.push_back(std::move(input ? pipe.second : pipe.first));
  } else if (kind == WorkerSpec::TERMINAL && terminal >= 0) {
    near.Reset(fcntl(terminal, F_DUPFD_CLOEXEC, 0));
  } else if (kind == WorkerSpec::SAME_AS_OUTPUT && number == STDERR_FILENO) {
    near.Reset(fcntl(streams.near[STDOUT_FILENO].get(), F_DUPFD_CLOEXEC, 0));
  } else {
    return absl::InvalidArgumentError(
        absl::StrCat("descriptor ", number, " cannot be of that kind"));
  }
  return Check(near.get(), "cannot open descriptor ", number);
}

absl::Status MoveAside(UniqueFd& fd, const std::map<int, UniqueFd>& wanted) {
  while (wanted.contains(fd.get())) {
    const int moved = fcntl(fd.get(), F_DUPFD_CLOEXEC, fd.get() + 1);
    RETURN_IF_ERROR(Check(moved, "cannot move a descriptor"));
    fd.Reset(moved);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Streams> OpenStreams(const WorkerSpec& spec) {
  UniqueFd slave;
  UniqueFd master;
  if (spec.has_terminal()) {
    ASSIGN_OR_RETURN(std::tie(slave, master),
                     OpenTerminal(spec.terminal().rows(), spec.terminal().columns()));
    RETURN_IF_ERROR(Check(ioctl(slave.get(), TIOCSCTTY, 0), "cannot set up the terminal"));
  }
  Streams streams;
  RETURN_IF_ERROR(AddStandard(streams, STDIN_FILENO, spec.input(), slave.get()));
  RETURN_IF_ERROR(AddStandard(streams, STDOUT_FILENO, spec.output(), slave.get()));
  RETURN_IF_ERROR(AddStandard(streams, STDERR_FILENO, spec.error(), slave.get()));
  if (spec.has_terminal()) streams.far.push_back(std::move(master));
  streams.terminal = std::move(slave);
  for (const uint32_t number : spec.extra_fds()) {
    if (number > INT_MAX || streams.near.contains(number)) {
      return absl::InvalidArgumentError("extra descriptors need distinct numbers above 2");
    }
    ASSIGN_OR_RETURN(auto ends, SocketPair());
    streams.near[number] = std::move(ends.first);
    streams.far.push_back(std::move(ends.second));
  }
  return streams;
}

absl::Status PlaceStreams(std::map<int, UniqueFd>&& near, UniqueFd& keep) {
  RETURN_IF_ERROR(MoveAside(keep, near));
  for (auto& [number, fd] : near) RETURN_IF_ERROR(MoveAside(fd, near));
  RETURN_IF_ERROR(Check(syscall(SYS_close_range, 0, UINT_MAX, CLOSE_RANGE_CLOEXEC),
                        "cannot mark descriptors to be closed"));
  for (const auto& [number, fd] : near) {
    RETURN_IF_ERROR(Check(dup2(fd.get(), number), "cannot create descriptor ", number,
                          " (is it below the limit on open files?)"));
  }
  return absl::OkStatus();
}

}  // namespace spawnd::sandbox
