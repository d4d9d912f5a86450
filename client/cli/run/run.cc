// spawnctl run: stands in for the worker's own program.

#include <unistd.h>

#include <csignal>
#include <optional>

#include "absl/strings/str_replace.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/detached/first_input.h"
#include "client/cli/run/ending.h"
#include "client/cli/run/grant_hint.h"
#include "client/cli/run/relay.h"
#include "client/cli/run/request.h"
#include "client/cli/run/shared_screen.h"
#include "client/cli/run/signal_forwarder.h"
#include "policy/model/parse/load.h"

namespace spawnd::cli {
namespace {

// The command that reaches the same broker.
std::string ApproveWords(const GlobalOptions& global) {
  std::string options;
  if (!global.socket.empty()) options = "--socket " + ShellWord(global.socket) + " ";
  if (!global.state_dir.empty()) options += "--state-dir " + ShellWord(global.state_dir) + " ";
  return absl::StrCat("spawnctl ", options, "approve ");
}

void ReportWaiting(const GlobalOptions& global, const v1::Approval& asked) {
  Complain(
      absl::StrCat("this command needs approval, and waits 2 minutes for it. An approver can run: ",
                   ApproveWords(global), asked.id()));
}

// One `run`. Its threads use it until the process exits, so it is never destroyed.
class Invocation {
 public:
  [[noreturn]] void Run(const Arguments& arguments) {
    const absl::Status started = Start(arguments);
    if (started.ok() && command_.detach) Quit(ReportEnding(LeaveRunning(arguments.run)));
    const absl::StatusOr<Exit> exit = started.ok() ? Wait(arguments.global) : started;
    signals_.Detach();
    const bool complete = !started.ok() || relay_.Finish();
    // A program that exits may mean to leave a mode set, as tput does.
    screen_.Finish(!exit.ok() || !exit->exit_code);
    signals_.RestoreTerminal();

    const int code = ReportEnding(exit);
    if (code == kExitNotFound && profile_) Complain(GrantHint(command_.argv, *profile_));
    if (code != 0 && exit.ok() && profile_) Complain(VenvHint(command_.argv, *profile_));
    Quit(code == 0 && !complete ? kExitRunFailed : code);
  }

 private:
  absl::Status Start(const Arguments& arguments) {
    ASSIGN_OR_RETURN(command_, MakeCommand(arguments.run));
    RETURN_IF_ERROR(signals_.Start([this](int code) { Quit(code); }));
    signals_.GiveUpAfter(PatienceWithBroker());
    ASSIGN_OR_RETURN(client_, Connect(arguments.global));
    RETURN_IF_ERROR(ChooseProfile(*client_));
    RETURN_IF_ERROR(LearnProfile(*client_));
    // Only then, since an older broker does not know the field.
    if (profile_ && profile_->ask())
      command_.on_waiting = std::bind_front(ReportWaiting, arguments.global);
    signals_.GiveUpAfter(absl::InfiniteDuration());  // From here on, the library keeps the time.
    ASSIGN_OR_RETURN(Worker worker, client_->Spawn(command_));
    worker_ = std::make_unique<Worker>(std::move(worker));
    if (const auto& use = worker_->sandbox(); use && !use->replaced_because.empty()) {
      Complain(absl::StrCat("sandbox ", Quoted(use->name),
                            " was replaced by a new one: ", use->replaced_because));
    }
    ReportPickedPorts();
    if (command_.detach) return absl::OkStatus();
    if (worker_->terminal_fd().valid()) {
      screen_.FollowTerminal([this] { return signals_.WorkerIsRaw(); });
    }
    signals_.Attach(*worker_, command_.input == Stdio::kTerminal);
    return relay_.Start(command_, *worker_,
                        {.typed = [this](absl::string_view keys) { signals_.Typed(keys); },
                         .shown = [this](absl::string_view output) { screen_.Observe(output); },
                         .close = [this] { signals_.CloseWorkerTerminal(); }});
  }

  // For connecting and the first question, which take a running broker next to no time.
  absl::Duration PatienceWithBroker() const {
    constexpr absl::Duration kLeast = absl::Seconds(3);
    const absl::Duration none = absl::InfiniteDuration();
    return std::max(
        kLeast, std::min(command_.timeout.value_or(none), command_.start_timeout.value_or(none)));
  }

  absl::StatusOr<Client> Connect(const GlobalOptions& global) {
    if (command_.sandbox.empty() && !command_.detach) return broker_.Connect(global);
    if (global.policy.empty()) {
      absl::StatusOr<Client> client = ConnectToRunning(global);
      if (!absl::IsNotFound(client.status())) return client;
    }
    return absl::FailedPreconditionError(
        absl::StrCat(command_.detach ? "--detach needs a running broker: a private one would end "
                                       "the worker with this command. "
                                     : "--sandbox needs a running broker: a private one would end "
                                       "the sandbox with this command. ",
                     "Start spawnd",
                     global.policy.empty() ? ". Under systemd: systemctl --user enable --now "
                                             "spawnd.socket. Otherwise: setsid -f spawnd"
                                           : " with that policy, and leave out --policy here."));
  }

  absl::Status ChooseProfile(const Client& client) {
    if (!command_.profile.empty()) return absl::OkStatus();
    if (!broker_.builtin()) {
      // With no policy in force there is no name to give.
      absl::Status described = client.Describe().status();
      if (RefusalReason(described) == reason::kInvalidPolicy.name) return described;
      return absl::InvalidArgumentError(
          "no profile is named, and there is no default. Give -p a name from spawnctl profiles.");
    }
    command_.profile = policy::kBuiltinProfile;
    return absl::OkStatus();
  }

  absl::Status LearnProfile(const Client& client) {
    auto described = client.Describe(command_.profile, /*settings_only=*/true);
    // During an upgrade, the broker may not know that field.
    if (RefusalReason(described.status()) == reason::kInvalidRequest.name)
      described = client.Describe(command_.profile);
    // Spawn meets the same refusal, and unlike Describe leaves it in the audit log.
    if (!RefusalReason(described.status()).empty()) return absl::OkStatus();
    RETURN_IF_ERROR(described.status());
    for (const v1::Profile& profile : described->profiles()) {
      OfferVariables(profile, command_);
      profile_ = profile;
    }
    return absl::OkStatus();
  }

  void ReportPickedPorts() const {
    const std::vector<PublishedPort> got = worker_->published();
    for (size_t i = 0; i < got.size() && i < command_.publish.size(); ++i) {
      if (command_.publish[i].host_port != 0) continue;
      Complain(absl::StrCat("port ", got[i].port, " is published at 127.0.0.1:", got[i].host_port));
    }
  }

  absl::StatusOr<Exit> Wait(const GlobalOptions& global) {
    return worker_->Wait(
        [this](const Denied& denied) { screen_.Tell(denied); },
        [&](Notice notice) {
          if (notice.reason == "APPROVAL_WAITING")
            absl::StrReplaceAll({{"spawnctl approve ", ApproveWords(global)}}, &notice.message);
          screen_.Tell(notice);
        });
  }

  // Whoever gets no id must have no worker either.
  absl::StatusOr<Exit> LeaveRunning(const RunOptions& options) {
    if (const int signal = signals_.Interrupted(); signal != 0) {
      Abandon();
      Quit(kExitSignalBase + signal);
    }
    if (!WriteFully(STDOUT_FILENO, worker_->id() + "\n")) {
      const absl::Status error =
          ErrnoError("the command was ended, because its id cannot be written");
      Abandon();
      return error;
    }
    signals_.Detach();
    RETURN_IF_ERROR(PassDetachedInput(*client_, worker_->id(), options));
    return Exit{.exit_code = 0, .cause = Exit::Cause::kFinished};
  }

  void Abandon() {
    worker_->Signal(SIGKILL, SignalOptions{.tree = true}).IgnoreError();
    worker_->Wait().IgnoreError();
  }

  // If the worker is still running, losing its caller ends it.
  [[noreturn]] void Quit(int code) {
    broker_.Stop();
    _exit(code);
  }

  Command command_;
  std::optional<v1::Profile> profile_;
  BrokerAccess broker_;
  std::optional<Client> client_;
  std::unique_ptr<Worker> worker_;
  SignalForwarder signals_;
  SharedScreen screen_;
  Relay relay_{screen_};
};

}  // namespace

int RunCommand(const Arguments& arguments) { Invocation().Run(arguments); }

}  // namespace spawnd::cli
