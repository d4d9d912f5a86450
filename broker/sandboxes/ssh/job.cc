#include "broker/sandboxes/ssh/job.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <cstring>

#include "absl/strings/str_split.h"
#include "base/daemon/thread.h"
#include "base/ipc/socket.h"
#include "base/ipc/terminal.h"
#include "policy/model/env/variable_names.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::broker::ssh {
namespace {

using sandbox::WorkerSpec;

constexpr int kMaxAttempts = 10;
// spawnd-ssh itself gives a killed command four seconds.
constexpr absl::Duration kHelperKillLimit = absl::Seconds(6);

void AppendWord(absl::string_view word, Secret& script) {
  script.Append(" '");
  for (const char c : word) c == '\'' ? script.Append(R"('\'')") : script.Append(c);
  script.Append('\'');
}

// The part of the remote script that holds values. It runs nothing: spawnd-ssh sends the rest
// (helpers/ssh/scripts.h), and so never sees an argument or a variable.
absl::StatusOr<Secret> Definitions(const WorkerSpec& spec, const Secret& environment) {
  Secret script("put_path() { :");
  Secret variables("\n}\nput_variables() { :");
  for (absl::string_view entry : absl::StrSplit(environment.Reveal(), '\0', absl::SkipEmpty())) {
    const std::string name(entry.substr(0, entry.find('=')));
    if (!policy::IsVariableName(name) || name.size() == entry.size()) {
      return Refuse(reason::kInternal, "the environment has an entry that is not a variable");
    }
    Secret& part = name == "PATH" ? script : variables;
    part.Append("\nput " + name);
    AppendWord(entry.substr(name.size() + 1), part);
  }
  script.Append(variables.Reveal());
  script.Append("\n}\nset --");
  for (const std::string& argument : spec.argv()) AppendWord(argument, script);
  script.Append('\n');
  return script;
}

}  // namespace

absl::Status SessionFailure(const policy::SpawnPlan& plan, const absl::Status& cause) {
  if (absl::IsCancelled(cause)) return Refuse(reason::kCancelled, "the spawn was interrupted");
  if (!ReasonOf(cause).empty()) return cause;
  return Refuse(
      reason::kBackendUnavailable, "profile ", Quoted(plan.access.profile.name),
      " cannot start a shell on ", policy::BackendTarget(plan.access), ": ",
      absl::IsDeadlineExceeded(cause) ? "it did not answer in time" : cause.message(),
      ". Check that the machine is up, and that its sshd lets the account run /bin/sh, in "
      "two sessions at once and with a terminal if one is wanted.");
}

SshJob::~SshJob() {
  Kill();
  if (watcher_.joinable()) watcher_.join();
  if (group_ == 0 || started_) return;
  SignalTree("KILL").IgnoreError();
  shutdown(place_.socket->get(), SHUT_RDWR);
}

absl::Status SshJob::Connect(const WorkerSpec& spec, const WaitContext& wait) {
  for (int attempt = 1;; ++attempt) {
    ASSIGN_OR_RETURN(place_, find_place_(wait));
    absl::Status opened = OpenSession(spec, wait);
    if (opened.ok()) return opened;
    shutdown(place_.socket->get(), SHUT_RDWR);
    SshConnection& connection = *place_.connection;
    const bool again = absl::IsResourceExhausted(opened)
                           ? connection.LimitSessions() || attempt == 1
                           : absl::IsUnavailable(opened) && (attempt == 1 || !connection.Alive());
    if (!again || attempt == kMaxAttempts) return opened;
  }
}

absl::Status SshJob::OpenSession(const WorkerSpec& spec, const WaitContext& wait) {
  remote::Setup setup;
  setup.set_task(remote::Setup::RUN_COMMAND);
  setup.set_mark(mark_);
  ASSIGN_OR_RETURN(auto input, spec.has_terminal()
                                   ? OpenTerminal(spec.terminal().rows(), spec.terminal().columns())
                                   : MakePipe());
  ASSIGN_OR_RETURN(auto output, MakePipe());
  ASSIGN_OR_RETURN(auto error, MakePipe());
  const int far = input.first.get();
  const int near = input.second.get();
  std::vector<int> streams = {far,  output.second.get(), error.second.get(),
                              near, output.first.get(),  error.first.get()};
  if (spec.has_terminal()) {
    // As with `ssh -t`, errors go to the terminal, and a pipe for them stays empty.
    streams = {far, far, far, near, near};
    setup.set_terminal(true);
  }
  RETURN_IF_ERROR(
      place_.connection->StartHelper(plan_, setup, place_.socket->get(), streams, helper_));
  ends_ = {.input = std::move(input.second),
           .output = std::move(output.first),
           .error = std::move(error.first)};
  ASSIGN_OR_RETURN(const remote::Report report, helper_.Receive(wait, remote::Report::kGroup));
  group_ = report.group();
  return absl::OkStatus();
}

bool SshJob::Ready() const {
  return place_.connection->Alive() && !IsReady({place_.socket->get(), POLLIN}) &&
         !IsReady({helper_.socket(), POLLIN});
}

// What is written to a stalled link runs when the link recovers, whatever the caller has been told.
absl::Status SshJob::Confirm(const WorkerSpec& spec) {
  const WaitContext wait = wait_.Within(kStartLimit);
  remote::Start ask;
  ask.set_only_confirm(true);
  absl::Status status = group_ == 0 ? Connect(spec, wait) : absl::OkStatus();
  if (status.ok()) status = SendMessage(helper_.socket(), ask);
  if (status.ok()) status = helper_.Receive(wait, remote::Report::kGroup).status();
  return status.ok() ? status : SessionFailure(plan_, status);
}

absl::StatusOr<sandbox::Worker> SshJob::Run(const WorkerSpec& spec, const Secret& environment) {
  const absl::Status status = Start(spec, environment);
  if (!status.ok()) return SessionFailure(plan_, status);
  if (spec.has_terminal()) ends_.terminal = std::move(ends_.input);
  if (spec.input() != WorkerSpec::PIPE) ends_.input.Reset();
  if (spec.output() != WorkerSpec::PIPE) ends_.output.Reset();
  if (spec.error() != WorkerSpec::PIPE) ends_.error.Reset();
  return std::move(ends_);
}

absl::Status SshJob::Start(const WorkerSpec& spec, const Secret& environment) {
  if (killed_.fd() < 0 || ended_.fd() < 0) return absl::UnavailableError("too many open files");
  const WaitContext wait = wait_.With(killed_).Within(kStartLimit);
  if (spec.has_terminal() &&
      (spec.input() == WorkerSpec::PIPE || spec.output() == WorkerSpec::PIPE)) {
    return Refuse(reason::kCannotEnforce,
                  "ssh cannot give a command both a terminal and a pipe for input or output. Ask "
                  "for only one of them.");
  }
  if (group_ == 0) RETURN_IF_ERROR(Connect(spec, wait));
  ASSIGN_OR_RETURN(const Secret script, Definitions(spec, environment));
  RETURN_IF_ERROR(SetNonBlocking(ends_.input.get(), true));
  for (absl::string_view rest = script.Reveal(); !rest.empty();) {
    pollfd fds[] = {{ends_.input.get(), POLLOUT}, {place_.socket->get()}};
    RETURN_IF_ERROR(wait.Poll(fds));
    const ssize_t sent = write(ends_.input.get(), rest.data(), rest.size());
    if (fds[0].revents != POLLOUT || (sent < 0 && errno != EAGAIN)) {
      return absl::UnavailableError("the session ended");
    }
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  remote::Start start;
  start.set_cwd(spec.cwd());
  start.set_null_input(spec.input() == WorkerSpec::DEV_NULL);
  start.set_null_output(spec.output() == WorkerSpec::DEV_NULL);
  start.set_null_error(spec.error() == WorkerSpec::DEV_NULL);
  start.set_error_to_output(spec.error() == WorkerSpec::SAME_AS_OUTPUT);
  // If the helper has ended, Receive() says so.
  SendMessage(helper_.socket(), start).IgnoreError();
  ASSIGN_OR_RETURN(const remote::Report report, helper_.Receive(wait, remote::Report::kPid));
  pid_ = report.pid();
  RETURN_IF_ERROR(SetNonBlocking(ends_.input.get(), false));
  ASSIGN_OR_RETURN(watcher_, StartThread([this] {
                     exit_ = Watch();
                     helper_.Kill();
                     // If only the helper was lost, the sandbox's other commands go on.
                     if (!exit_.ok() && SignalTree("KILL").ok() && place_.connection->Alive()) {
                       exit_ = absl::AbortedError(exit_.status().message());
                     }
                     ended_.Raise();
                   }));
  started_ = true;
  return absl::OkStatus();
}

absl::StatusOr<sandbox::WorkerExit> SshJob::Watch() {
  SshConnection& connection = *place_.connection;
  for (WaitContext wait = {{&killed_, &connection.closed()}};;) {
    const absl::StatusOr<remote::Report> report = helper_.Receive(wait);
    if (connection.closed().raised()) return absl::UnavailableError("the connection was lost");
    if (absl::IsCancelled(report.status())) {
      shutdown(helper_.socket(), SHUT_WR);
      wait = WaitContext{{&connection.closed()}}.Within(kHelperKillLimit);
      continue;
    }
    if (absl::IsUnavailable(report.status())) connection.Close();
    RETURN_IF_ERROR(report.status());
    if (report->has_exit_code() || report->has_signal()) {
      // A session also hangs up when ssh dies.
      if (!killed_.raised() && !connection.Alive())
        return absl::UnavailableError("output was lost");
      return sandbox::WorkerExit{
          .wait_status = static_cast<int>(W_EXITCODE(report->exit_code(), report->signal())),
          .ended_leftovers = report->ended_leftovers()};
    }
    if (report->reaped()) reaped_ = true;
    if (report->wants_count())
      SendMessage(helper_.socket(), connection.BytesWritten()).IgnoreError();
  }
}

absl::Status SshJob::SignalTree(absl::string_view signal) {
  return place_.connection->Order(
      absl::StrCat("tree ", signal, " ", mark_, " ", group_, " ", pid_ != 0 ? pid_ : group_));
}

absl::Status SshJob::Signal(const sandbox::SignalRequest& request) {
  const int signal = request.signal();
  if (!started_) return absl::FailedPreconditionError("the worker is not running");
  if (signal == SIGKILL && (request.process_group() || request.tree() || !plan_.sandbox.empty())) {
    Kill();
    // In a named sandbox, its tree may have outlived it.
    return reaped_ ? SignalTree("KILL") : absl::OkStatus();
  }
  if (request.has_grace_milliseconds()) {
    remote::Update update;
    update.set_grace_milliseconds(request.grace_milliseconds());
    SendMessage(helper_.socket(), update).IgnoreError();
  }
  // Numbers differ between systems. A worker such as an interactive shell makes its own group.
  const char* known = signal == SIGIO ? "IO" : sigabbrev_np(signal);
  const std::string name = known != nullptr ? known : absl::StrCat(signal);
  if (request.tree()) return SignalTree(name);
  if (reaped_) return absl::FailedPreconditionError("the worker is not running");
  return place_.connection->Order(absl::StrCat(
      "kill ", name, " ",
      request.process_group() ? absl::StrCat(-pid_, " ", -group_) : absl::StrCat(pid_)));
}

absl::StatusOr<sandbox::WorkerExit> SshJob::Wait() {
  if (watcher_.joinable()) watcher_.join();
  return exit_;
}

}  // namespace spawnd::broker::ssh
