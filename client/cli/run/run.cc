// spawnctl run: stands in for the worker's own program.

#include <unistd.h>

#include <optional>
#include <set>

#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/run/grant_hint.h"
#include "client/cli/run/relay.h"
#include "client/cli/run/request.h"
#include "client/cli/run/signal_forwarder.h"
#include "policy/model/parse/load.h"

namespace spawnd::cli {
namespace {

int ExitCodeOf(const absl::Status& failure) {
  Complain(failure.message());
  const std::string why = RefusalReason(failure);
  if (why == reason::kCommandNotFound.name) return kExitNotFound;
  return why == reason::kCommandNotExecutable.name ? kExitNotExecutable : kExitRunFailed;
}

// Otherwise the user would see only "Killed", or a fork that failed.
void ReportLimits(const Exit& exit) {
  const uint64_t kills = exit.usage.memory_limit_kills;
  if (exit.cause == Exit::Cause::kMemoryLimit) {
    Complain(
        "the command was killed at the profile's limits.memory. Raise it, or use less memory.");
  } else if (kills > 0) {
    Complain(absl::StrCat(kills, " of the sandbox's processes ", kills == 1 ? "was" : "were",
                          " killed at the profile's limits.memory. Raise it, or use less memory."));
  }
  if (exit.usage.process_limit_hits > 0) {
    Complain(
        "the profile's limits.processes kept the command from starting a process or thread. "
        "Raise it, or run fewer at once.");
  }
}

int ExitCodeOf(const Exit& exit) {
  ReportLimits(exit);
  switch (exit.cause) {
    case Exit::Cause::kMemoryLimit:
    case Exit::Cause::kFinished:
      return exit.exit_code ? *exit.exit_code : kExitSignalBase + exit.signal.value_or(0);
    case Exit::Cause::kTimeout:
      Complain("the command reached its timeout (--timeout, or the profile's limits.timeout)");
      return kExitTimeout;
    case Exit::Cause::kShutdown:
      Complain("the broker is stopping, and ended the command");
      break;
    case Exit::Cause::kSandboxLost:
      Complain(
          "the command's sandbox was destroyed from outside, or the connection to it was lost");
      break;
    case Exit::Cause::kStopped:
      Complain("the command's named sandbox was stopped");
      break;
    case Exit::Cause::kRevoked:
      Complain(
          "the policy was reloaded and no longer grants what the command held, so the broker ended "
          "it. Run it again to use the new policy.");
      break;
    case Exit::Cause::kCancelled:
    case Exit::Cause::kUnknown:
      Complain("the broker ended the command. See its log.");
      break;
  }
  return kExitRunFailed;
}

// One `run`. Its threads use it until the process exits, so it is never destroyed.
class Invocation {
 public:
  [[noreturn]] void Run(const Arguments& arguments) {
    const absl::Status started = Start(arguments);
    const absl::StatusOr<Exit> exit = started.ok() ? Wait() : started;
    signals_.Detach();
    const bool complete = !started.ok() || relay_.Finish();
    signals_.RestoreTerminal();

    const int code = exit.ok() ? ExitCodeOf(*exit) : ExitCodeOf(exit.status());
    if (code == kExitNotFound && profile_) Complain(GrantHint(command_.argv, *profile_));
    Quit(code == 0 && !complete ? kExitRunFailed : code);
  }

 private:
  absl::Status Start(const Arguments& arguments) {
    ASSIGN_OR_RETURN(command_, MakeCommand(arguments.run));
    RETURN_IF_ERROR(signals_.Start([this](int code) { Quit(code); }));
    ASSIGN_OR_RETURN(const Client client, Connect(arguments.global));
    RETURN_IF_ERROR(ChooseProfile(client));
    RETURN_IF_ERROR(LearnProfile(client));
    ASSIGN_OR_RETURN(Worker worker, client.Spawn(command_));
    worker_ = std::make_unique<Worker>(std::move(worker));
    if (const auto& use = worker_->sandbox(); use && !use->replaced_because.empty()) {
      Complain(absl::StrCat("sandbox ", Quoted(use->name),
                            " was replaced by a new one: ", use->replaced_because));
    }
    ReportPickedPorts();
    signals_.Attach(*worker_, command_.input == Stdio::kTerminal);
    return relay_.Start(command_, *worker_,
                        {.typed = [this](absl::string_view keys) { signals_.Typed(keys); },
                         .close = [this] { signals_.CloseWorkerTerminal(); }});
  }

  absl::StatusOr<Client> Connect(const GlobalOptions& global) {
    if (command_.sandbox.empty()) return broker_.Connect(global);
    if (global.policy.empty()) {
      absl::StatusOr<Client> client = ConnectToRunning(global);
      if (!absl::IsNotFound(client.status())) return client;
    }
    return absl::FailedPreconditionError(absl::StrCat(
        "--sandbox needs a running broker: a private one would end the sandbox with this command. "
        "Start spawnd",
        global.policy.empty() ? "." : " with that policy, and leave out --policy here."));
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
    const absl::StatusOr<v1::DescribeResponse> described = client.Describe(command_.profile);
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

  // Programs retry, so each refusal is told once.
  absl::StatusOr<Exit> Wait() {
    constexpr size_t kMaxRemembered = 1024;
    std::set<std::string> told;
    const auto on_denied = [&told](const Denied& denied) {
      const std::string text = absl::StrCat(denied.capability, ": ", denied.message);
      if (told.contains(text)) return;
      if (told.size() == kMaxRemembered) told.clear();
      told.insert(text);
      Complain(text);
    };
    return worker_->Wait(on_denied, [](const Notice& notice) { PrintNotice(notice.message); });
  }

  // If the worker is still running, losing its caller ends it.
  [[noreturn]] void Quit(int code) {
    broker_.Stop();
    _exit(code);
  }

  Command command_;
  std::optional<v1::Profile> profile_;
  BrokerAccess broker_;
  std::unique_ptr<Worker> worker_;
  SignalForwarder signals_;
  Relay relay_;
};

}  // namespace

int RunCommand(const Arguments& arguments) { Invocation().Run(arguments); }

}  // namespace spawnd::cli
