// What spawnd-ssh reads from ssh and the remote, and what the broker reads from spawnd-ssh. The
// input is one stream, which each of them is given.

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/files.h"
#include "base/ssh/wire.h"
#include "broker/sandboxes/ssh/reports.h"
#include "helpers/ssh/answers.h"
#include "helpers/ssh/mux.h"
#include "helpers/ssh/streams.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/sockets.h"

namespace spawnd::fuzz {
namespace {

// A socket that has `bytes`, and then its end.
UniqueFd Holding(absl::string_view bytes) {
  Sockets sockets;
  REQUIRE(WriteAll(sockets.ours.get(), bytes).ok());
  return std::move(sockets.theirs);
}

bool IsPrintable(const absl::Status& status) {
  return Printable(status.message()) == status.message();
}

void CheckLines(absl::string_view input) {
  const UniqueFd stream = Holding(input);
  const absl::StatusOr<std::string> line = remote::ReadTagged(stream.get(), "tag", {-1});
  const size_t end = input.find('\n', input.find("tag "));
  REQUIRE(line.ok() == (end != absl::string_view::npos));
  if (!line.ok()) return;
  // All that follows is the worker's output.
  REQUIRE(ReadAll(stream.get(), input.size()).value() == input.substr(end + 1));

  const absl::StatusOr<remote::ShellIds> ids = remote::ParseShellIds(*line);
  REQUIRE(!ids.ok() || (ids->group > 1 && ids->witness > 1));
  const absl::StatusOr<pid_t> pid = remote::ParseStart({}, {}, *line);
  REQUIRE(pid.ok() ? *pid > 1 && absl::StartsWith(*line, "started ") : IsPrintable(pid.status()));
}

void CheckLogin(absl::string_view input) {
  const absl::Status failure =
      remote::LoginFailure({}, remote::ReadWaiting(Holding(input).get(), input.size()));
  REQUIRE(!ReasonOf(failure).empty() && IsPrintable(failure) && failure.message().size() < 2000);
}

void CheckMux(absl::string_view input) {
  const UniqueFd socket = Holding(input);
  if (!remote::AwaitSession(socket.get()).ok()) return;
  WireReader expected(input);
  expected.String();
  REQUIRE(WireReader(expected.String()).Uint32() == 0x80000006);
  const int code = remote::ReadExitCode(socket.get()).value_or(0);
  REQUIRE(code >= 0 && code <= 255);
}

void CheckReports(absl::string_view frames) {
  const UniqueFd socket = Holding(frames);
  for (;;) {
    const absl::StatusOr<remote::Report> report = broker::ssh::ReceiveSshReport(socket.get());
    if (!report.ok()) {
      // The broker takes these two for its own decisions to give up.
      REQUIRE(!absl::IsCancelled(report.status()) && !absl::IsDeadlineExceeded(report.status()));
      REQUIRE(IsPrintable(report.status()));
      return;
    }
    REQUIRE(!report->has_failure() && report->exit_code() <= 255 && report->signal() < NSIG);
    REQUIRE((!report->has_pid() || report->pid() > 1) &&
            (!report->has_group() || report->group() > 1));
  }
}

void Fuzz(absl::string_view input) {
  CheckLines(input);
  CheckLogin(input);
  CheckMux(input);
  CheckReports(input);
  CheckReports(WireString(input));
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
