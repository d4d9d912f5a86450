// spawnd: decides what callers ask for, reads their secrets, and has the launcher run it.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>

#include <csignal>
#include <cstring>

#include "base/daemon/log.h"
#include "base/daemon/programs.h"
#include "base/ipc/protobuf_log.h"
#include "base/ipc/socket.h"
#include "base/lockdown/lockdown.h"
#include "base/refusal.h"
#include "broker/accept/acceptor.h"
#include "broker/accept/listener.h"
#include "broker/accept/peer.h"
#include "broker/broker.h"
#include "broker/config.h"
#include "broker/flags.h"
#include "broker/sandboxes/persistent.h"
#include "broker/secrets/impersonation.h"
#include "broker/secrets/tether.h"
#include "broker/upgrade.h"

namespace spawnd::broker {
namespace {

constexpr int kPrivateConnections[] = {3, 4};
constexpr int kControlListener = 5;
constexpr absl::Duration kUpgradeCheckInterval = absl::Seconds(1);
// How long the last answers may take to leave when the broker stops.
constexpr absl::Duration kDrainTime = absl::Seconds(1);

absl::Status HardenProcess() {
  RETURN_IF_ERROR(sandbox::EmptyCoreDumps());
  // No core dump, and no other process of this user can read the secrets in this one.
  RETURN_IF_ERROR(Check(prctl(PR_SET_DUMPABLE, 0), "cannot turn core dumps off"));
  RETURN_IF_ERROR(sandbox::ForbidCoreDumps());
  // Or a socket could become standard error, and diagnostics would go to a caller.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) RETURN_IF_ERROR(Check(open("/dev/null", O_RDWR), "/dev/null"));
  }
  // Its complaints are about what a helper sent, and a caller must not fill the log.
  SilenceProtobuf();
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  // An ignored SIGCHLD is inherited, and would let a child's id be reused before it is waited for.
  signal(SIGCHLD, SIG_DFL);
  return absl::OkStatus();
}

// Before there are threads, which inherit the mask.
absl::StatusOr<UniqueFd> CatchSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  UniqueFd fd(signalfd(-1, &signals, SFD_CLOEXEC));
  RETURN_IF_ERROR(Check(fd.get(), "cannot catch signals"));
  return fd;
}

absl::StatusOr<std::string> Place(const std::string& path, absl::string_view flag) {
  if (!path.empty()) return AbsolutePath(path);
  return absl::InvalidArgumentError(
      absl::StrCat(flag, " is empty, or has no default because there is no home directory. Give ",
                   flag, " a path."));
}

absl::StatusOr<Places> ChoosePlaces(const Flags& flags) {
  Places places;
  if (!flags.builtin_policy) {
    ASSIGN_OR_RETURN(places.policy, Place(flags.places.policy, "--policy"));
  }
  ASSIGN_OR_RETURN(places.socket, Place(flags.places.socket, "--socket"));
  ASSIGN_OR_RETURN(places.state_dir, Place(flags.places.state_dir, "--state-dir"));
  return places;
}

// Returns when a signal other than SIGHUP arrives, a private broker's standard input closes, or the
// broker has been idle for long enough; and true when it gives way to an upgrade.
absl::StatusOr<bool> Serve(Broker& broker, Acceptor& acceptor, Acceptor& control, WorkCheck& work,
                           int signals, const Flags& flags) {
  absl::Time idle_check = acceptor.last_busy() + flags.idle_exit;
  absl::Time upgrade_check = flags.is_private ? absl::InfiniteFuture() : MonotonicNow();
  while (true) {
    const absl::Time expiry =
        std::min(broker.approvals.Sweep(),
                 MonotonicNow() + broker.policies.Current()->secret_cache().Expire());
    pollfd fds[] = {{acceptor.fd(), POLLIN},
                    {signals, POLLIN},
                    {flags.is_private ? STDIN_FILENO : -1, POLLIN},
                    {control.fd(), POLLIN}};
    // ppoll refuses more descriptors than the limit on open files.
    RETURN_IF_ERROR(PollUntil(
        std::span(fds).first(flags.control ? 4 : 3),
        std::min({acceptor.deadline(), control.deadline(), expiry, idle_check, upgrade_check})));
    if (fds[2].revents != 0) return false;
    if (fds[1].revents != 0) {
      signalfd_siginfo caught = {};
      RETURN_IF_ERROR(Check(read(signals, &caught, sizeof(caught)), "cannot read a signal"));
      if (caught.ssi_signo != SIGHUP) return false;
      // Here and now, so that a connection made after the signal meets the new policy.
      broker.reloader.Reload(/*stop_revoked=*/false).IgnoreError();
    }
    acceptor.Work();
    if (flags.control) control.Work();
    if (MonotonicNow() >= upgrade_check) {
      if (GiveWayToUpgrade(broker, acceptor, work)) return true;
      upgrade_check = MonotonicNow() + kUpgradeCheckInterval;
    }
    if (MonotonicNow() < idle_check) continue;
    // With no connection open, no request can be on its way. Later ones wait in the socket's
    // backlog for the next broker.
    const absl::Time swept = MonotonicNow();
    acceptor.Sweep();
    idle_check = acceptor.last_busy() + flags.idle_exit;
    if (swept < idle_check) continue;
    const bool asking = broker.approvals.Sweep() != absl::InfiniteFuture();
    if (!asking && !broker.sandboxes.HasNamed() && broker.IsReplaceable()) return false;
    idle_check = MonotonicNow() + flags.idle_exit;
  }
}

// A private broker's control socket serves only its owner, whoever else the policy admits.
absl::StatusOr<Peer> IdentifyController(int socket) {
  ASSIGN_OR_RETURN(Peer peer, IdentifyPeer(socket));
  peer.control_only = true;
  if (peer.caller.uid == geteuid() && !peer.caller.escaped) return peer;
  return Refuse(reason::kCallerNotAllowed,
                "a control socket serves only its broker's user, from outside any sandbox.");
}

absl::StatusOr<std::unique_ptr<Broker>> StartBroker(const Places& places, const Flags& flags,
                                                    const Listener* listener) {
  ASSIGN_OR_RETURN(policy::BrokerConfig config, GatherConfig(places, flags.system));
  config.is_private = flags.is_private;
  ASSIGN_OR_RETURN(StartHelper start_helper, HoldHelpers(config));
  RETURN_IF_ERROR(ShareOpenFiles());
  const auto share_socket = [listener](bool shared) {
    if (listener != nullptr) listener->SetShared(shared);
  };
  auto broker = std::make_unique<Broker>(std::move(config), places.policy, flags,
                                         std::move(start_helper), share_socket);
  RETURN_IF_ERROR(Check(broker->stopping.fd(), "cannot create an event"));
  // Its socket would stand in the way of the system broker's. An activated one tells each caller.
  const absl::Status allowed = broker->policies.CurrentCeiling().status();
  if (absl::IsPermissionDenied(allowed) && !(listener && listener->activated())) return allowed;
  // It starts while the policy loads.
  broker->rpc_helpers.KeepSpare();
  if (const absl::Status loaded = broker->policies.Load(); !loaded.ok()) {
    // Under socket activation a caller is waiting, and to exit would tell it nothing.
    if (listener == nullptr || !listener->activated()) return loaded;
    Log(Level::kError, "refusing every spawn until the policy loads: ", loaded.message());
  }
  RETURN_IF_ERROR(broker->local->Start());
  RETURN_IF_ERROR(broker->audit.StartUpkeep());
  broker->guards.Recover();
  return broker;
}

// From the broker's start until nothing is left of it. True if this process is to become the new
// one.
absl::StatusOr<bool> RunBroker(const Places& places, const Flags& flags, const Listener* listener) {
  ASSIGN_OR_RETURN(const UniqueFd signals, CatchSignals());
  ASSIGN_OR_RETURN(const std::unique_ptr<Broker> broker, StartBroker(places, flags, listener));
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Acceptor> acceptor,
      Acceptor::Open(broker->sessions, listener != nullptr ? listener->fd() : -1, IdentifyPeer));
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Acceptor> control,
      Acceptor::Open(broker->sessions, flags.control ? kControlListener : -1, IdentifyController));
  if (flags.is_private) {
    for (const int fd : kPrivateConnections) acceptor->Admit(UniqueFd(fd));
  } else {
    Log(Level::kInfo, "serving ", places.policy, " on ", places.socket);
    sd_notify(/*unset_environment=*/0, "READY=1");
  }

  WorkCheck work;
  const absl::StatusOr<bool> upgraded =
      Serve(*broker, *acceptor, *control, work, signals.get(), flags);
  // With --idle-exit the next request starts the new broker, which so gets the new unit's settings.
  const bool stays = upgraded.value_or(false) && flags.idle_exit == absl::InfiniteDuration();

  Log(Level::kInfo, "stopping");
  if (listener != nullptr && !stays) sd_notify(/*unset_environment=*/0, "STOPPING=1");
  broker->Stop();
  acceptor->Drain(MonotonicNow() + kDrainTime);
  RETURN_IF_ERROR(upgraded.status());
  return stays;
}

absl::Status Run(const Flags& flags, char** argv) {
  if (flags.system) RETURN_IF_ERROR(DropSystemPrivileges());
  RETURN_IF_ERROR(HardenProcess());
  ASSIGN_OR_RETURN(Places places, ChoosePlaces(flags));
  std::unique_ptr<Listener> listener;
  if (flags.is_private) {
    for (const int fd : kPrivateConnections) RETURN_IF_ERROR(SetNonBlocking(fd, true));
  } else {
    ASSIGN_OR_RETURN(listener, Listener::Open(places.socket, flags.system));
    places.socket = listener->path();
  }
  if (flags.idle_exit != absl::InfiniteDuration() && !(listener && listener->activated())) {
    return absl::InvalidArgumentError(
        "--idle-exit needs socket activation, or nothing would start the broker again. Leave it "
        "out.");
  }
  // Workers get the limit that their broker started with.
  rlimit open_files = {};
  getrlimit(RLIMIT_NOFILE, &open_files);
  ASSIGN_OR_RETURN(const bool stays, RunBroker(places, flags, listener.get()));
  if (!stays) return absl::OkStatus();
  setrlimit(RLIMIT_NOFILE, &open_files);
  RETURN_IF_ERROR(listener->PassOn());
  return Check(execv(ProgramPath("spawnd").value_or("").c_str(), argv),
               "cannot start the new broker");
}

}  // namespace
}  // namespace spawnd::broker

int main(int argc, char** argv) {
  namespace broker = spawnd::broker;
  if (argc > 3 && strcmp(argv[1], broker::kTetherFlag) == 0) {
    return broker::TetherMain(argv[2], argv + 3);
  }
  broker::Flags flags;
  if (const std::optional<int> code = broker::ParseFlags(argc, argv, flags)) return *code;
  spawnd::StartLogging(flags.log_level);
  const absl::Status status = broker::Run(flags, argv);
  if (!status.ok()) spawnd::LogFailure(status.message());
  // Spare threads may still be running, so static objects must not be destroyed.
  _exit(status.ok() ? 0 : broker::kExitCannotStart);
}
