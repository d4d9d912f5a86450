#include "broker/sandboxes/ssh/connection.h"

#include <sys/socket.h>

#include "base/files.h"
#include "base/ipc/socket.h"

namespace spawnd::broker::ssh {
namespace {

constexpr const char* kOptions[] = {"BatchMode=yes",
                                    "StrictHostKeyChecking=yes",
                                    "GlobalKnownHostsFile=none",
                                    "UpdateHostKeys=no",
                                    "CheckHostIP=no",
                                    "PreferredAuthentications=publickey",
                                    "ConnectTimeout=15",
                                    "ServerAliveInterval=10",
                                    "ServerAliveCountMax=3",
                                    "EscapeChar=none",
                                    "ControlMaster=yes",
                                    "LogLevel=ERROR"};

absl::StatusOr<policy::Strings> Arguments(const policy::SpawnPlan& plan, const Directory& directory,
                                          const std::string& login_agent,
                                          const std::string& socket) {
  const policy::Backend& backend = plan.access.profile.backend;
  policy::Strings argv = {plan.target.program,
                          "-F",
                          "none",
                          "-N",
                          "-S",
                          socket,
                          "-p",
                          absl::StrCat(backend.port),
                          "-l",
                          backend.user.empty() ? plan.access.worker.name : backend.user};
  const auto option = [&argv](const auto&... parts) {
    argv.push_back(absl::StrCat("-o", parts...));
  };
  absl::Status linked;
  const auto link = [&](const std::string& path, const char* kind, size_t number) {
    std::string name = absl::StrCat("./", kind, number);
    if (symlink(path.c_str(), directory.PathOf(name).c_str()) != 0 && errno != EEXIST) {
      linked = ErrnoError("cannot write in ", directory.path());
    }
    return name;
  };
  for (const char* fixed : kOptions) option(fixed);

  std::string known_hosts;
  for (size_t i = 0; i < plan.target.known_hosts.size(); ++i) {
    absl::StrAppend(&known_hosts, i == 0 ? "" : " ", link(plan.target.known_hosts[i], "hosts", i));
  }
  option("UserKnownHostsFile=", known_hosts.empty() ? "/dev/null" : known_hosts);
  for (size_t i = 0; i < plan.target.identities.size(); ++i) {
    option("IdentityFile=", link(plan.target.identities[i], "key", i));
  }
  // Given no file, ssh would look for its own.
  if (plan.target.identities.empty()) option("IdentityFile=none");
  option("IdentityAgent=", login_agent.empty() ? "none" : link(login_agent, "login", 0));
  const bool agent = plan.access.profile.ssh_agent.mode != policy::SshAgent::Mode::kOff;
  option("ForwardAgent=", agent ? absl::StrCat("./", kAgentName) : "no");
  argv.insert(argv.end(), {"--", backend.host});
  RETURN_IF_ERROR(linked);
  return argv;
}

bool IsOver(const std::shared_ptr<const UniqueFd>& session) { return IsReady({session->get()}); }

}  // namespace

absl::Status SshConnection::Open(const policy::SpawnPlan& plan, const Directory& directory,
                                 const std::string& login_agent, const WaitContext& wait) {
  socket_path_ = directory.PathOf(tag_);
  ASSIGN_OR_RETURN(policy::Strings argv, Arguments(plan, directory, login_agent, tag_));
  // Closed after the login, so that later messages cannot fill it and block ssh.
  ASSIGN_OR_RETURN(const auto messages, SocketPair());
  ASSIGN_OR_RETURN(ssh_, Tether::Start({.argv = std::move(argv),
                                        .fds = {-1, -1, messages.second.get()},
                                        .directory = directory.path()},
                                       "/usr/bin:/bin"));
  SshHelper helper;
  remote::Setup setup;
  // ssh listens once it has logged in.
  while (access(socket_path_.c_str(), F_OK) != 0) {
    pollfd ended[] = {{ssh_->ended_fd(), POLLIN}};
    const absl::Status waited = wait.Poll(ended, absl::Milliseconds(5));
    setup.set_login_timed_out(absl::IsDeadlineExceeded(waited));
    if (!setup.login_timed_out()) RETURN_IF_ERROR(waited);
    if (waited.ok() && ended[0].revents == 0) continue;
    RETURN_IF_ERROR(helper.Start(plan, setup, {messages.first.get()}));
    return helper
        .Receive(WaitContext{wait.events}.Within(absl::Seconds(10)), remote::Report::kFailure)
        .status();
  }

  ASSIGN_OR_RETURN(UniqueFd control, ConnectUnix(socket_path_, SOCK_NONBLOCK));
  ASSIGN_OR_RETURN(auto orders, SocketPair());
  ASSIGN_OR_RETURN(auto replies, SocketPair());
  orders_ = std::move(orders.first);
  replies_ = std::move(replies.first);
  setup.set_task(remote::Setup::START_CONTROL);
  const int far = replies.second.get();
  RETURN_IF_ERROR(StartHelper(plan, setup, control.get(), {orders.second.get(), far, far}, helper));
  RETURN_IF_ERROR(helper.Receive(wait, remote::Report::kConnected).status());
  control_ = std::move(control);
  return absl::OkStatus();
}

SshConnection::~SshConnection() {
  Close();
  // The control shell ends when it has killed everything.
  pollfd ended[] = {{control_.get(), POLLIN}};
  if (control_.valid()) PollUntil(ended, MonotonicNow() + absl::Seconds(2)).IgnoreError();
  ssh_.reset();
  unlink(socket_path_.c_str());
}

bool SshConnection::Alive() const {
  return !closed_.raised() && !IsReady({control_.get(), POLLIN});
}

std::shared_ptr<const UniqueFd> SshConnection::Reserve() {
  const MutexLock lock(mutex_);
  std::erase_if(sessions_, IsOver);
  if (sessions_.size() >= capacity_) return nullptr;
  absl::StatusOr<UniqueFd> socket = ConnectUnix(socket_path_, SOCK_NONBLOCK);
  if (!socket.ok()) return nullptr;
  return sessions_.emplace_back(std::make_shared<const UniqueFd>(*std::move(socket)));
}

bool SshConnection::LimitSessions() {
  const MutexLock lock(mutex_);
  std::erase_if(sessions_, IsOver);
  capacity_ = std::clamp<size_t>(sessions_.size(), 1, capacity_);
  return !sessions_.empty();
}

absl::Status SshConnection::StartHelper(const policy::SpawnPlan& plan, remote::Setup setup,
                                        int socket, std::vector<int> streams,
                                        SshHelper& helper) const {
  setup.set_control_tag(tag_);
  setup.set_ssh_group(ssh_->group());
  streams.insert(streams.begin(), {socket, orders_.get(), replies_.get()});
  return helper.Start(plan, std::move(setup), std::move(streams));
}

absl::Status SshConnection::Order(const std::string& order) {
  const std::string line = order + "\n";
  const ssize_t sent = send(orders_.get(), line.data(), line.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent == std::ssize(line)) return absl::OkStatus();
  // No order may be lost: this way everything is killed instead.
  Close();
  return absl::UnavailableError("the connection was lost");
}

bool SshConnection::IsInUse(const policy::SpawnPlan& plan) const {
  SshHelper helper;
  remote::Setup setup;
  setup.set_task(remote::Setup::LOOK_FOR_PROCESSES);
  return Alive() &&
         !(StartHelper(plan, setup, -1, {}, helper).ok() &&
           helper.Receive(WaitContext().Within(absl::Seconds(5)), remote::Report::kVacant).ok());
}

remote::Update SshConnection::BytesWritten() const {
  const pid_t ssh = PeerCredentials(control_.get()).value_or(ucred()).pid;
  remote::Update count;
  if (const auto bytes = ReadNumber(absl::StrCat("/proc/", ssh, "/io"), "wchar:"))
    count.set_bytes(*bytes);
  return count;
}

void SshConnection::Close() {
  closed_.Raise();
  shutdown(orders_.get(), SHUT_WR);
}

}  // namespace spawnd::broker::ssh
