#include "broker/sandboxes/ssh/connection.h"

#include <sys/socket.h>

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/sandboxes/ssh/scripts.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::broker::ssh {
namespace {

constexpr size_t kMaxMessageBytes = 16 << 10;
constexpr absl::Duration kFarewell = absl::Seconds(2);

// Ends ssh when its own input ends, as it does however the broker dies.
constexpr char kTether[] =
    R"("$@" </dev/null & exec 2>/dev/null; trap "" TERM; read -r line; kill 0; wait)";

constexpr const char* kOptions[] = {
    "BatchMode=yes",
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
    "LogLevel=ERROR",
};

absl::StatusOr<policy::Strings> Arguments(const policy::SpawnPlan& plan, const Directory& directory,
                                          const std::string& login_agent,
                                          const std::string& socket) {
  const policy::Backend& backend = plan.access.profile.backend;
  policy::Strings argv = {"/bin/sh", "-c", kTether, "spawnd-ssh", plan.target.program};
  argv.insert(argv.end(), {"-F", "none", "-N", "-S", socket, "-p", absl::StrCat(backend.port), "-l",
                           backend.user.empty() ? plan.access.worker.name : backend.user});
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

std::string Who(const policy::SpawnPlan& plan) {
  return absl::StrCat("profile ", Quoted(plan.access.profile.name), " ");
}

// `said` is what ssh printed before it gave up.
absl::Status LoginFailure(const policy::SpawnPlan& plan, const std::string& said) {
  const policy::Backend& backend = plan.access.profile.backend;
  const std::string target = policy::BackendTarget(plan.access);
  const auto has = [&said](const char* words) { return absl::StrContains(said, words); };
  if (has("Host key verification failed")) {
    const bool changed = has("HAS CHANGED");
    return Refuse(reason::kHostKeyNotTrusted, Who(plan), "will not log in to ", target,
                  ": its host key ",
                  changed               ? "has changed"
                  : has("REVOKED HOST") ? "is revoked"
                                        : "is unknown",
                  ". Check the output of `ssh-keyscan -p ", backend.port, " ", backend.host,
                  "` with the machine's owner, and ", changed ? "replace the old key" : "put it",
                  " in backend.known_hosts (by default, ~/.ssh/known_hosts).");
  }
  const std::vector<absl::string_view> lines =
      absl::StrSplit(said, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  if (has("Permission denied (") || has("Too many authentication failures")) {
    return Refuse(reason::kBackendUnavailable, Who(plan), "was refused the login to ", target, ". ",
                  has("bad permissions")
                      ? "Others can read its key, so ssh ignores it: run `chmod 600` on it."
                      : "Add its public key to that account's authorized_keys, or correct "
                        "backend.user and backend.identity, which must have no passphrase.");
  }
  return Refuse(reason::kBackendUnavailable, Who(plan), "cannot reach ", target, ": ",
                lines.empty() ? "ssh ended" : Printable(lines.back().substr(0, 300)),
                ". Check backend.host and backend.port, and that sshd runs there.");
}

}  // namespace

absl::Status SessionFailure(const policy::SpawnPlan& plan, const absl::Status& cause) {
  if (!ReasonOf(cause).empty()) return cause;
  if (absl::IsCancelled(cause)) return Refuse(reason::kCancelled, "the spawn was interrupted");
  return Refuse(
      reason::kBackendUnavailable, Who(plan), "cannot start a shell on ",
      policy::BackendTarget(plan.access), ": ", cause.message(),
      ". Check that the machine is up, and that its sshd lets the account run /bin/sh, in "
      "two sessions at once and with a terminal if one is wanted.");
}

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(const policy::SpawnPlan& plan,
                                                             const Directory& directory,
                                                             const std::string& login_agent,
                                                             const Patience& patience) {
  auto connection = std::make_shared<Connection>();
  RETURN_IF_ERROR(connection->LogIn(plan, directory, login_agent, patience));
  RETURN_IF_ERROR(connection->StartControl(patience));
  return connection;
}

absl::Status Connection::LogIn(const policy::SpawnPlan& plan, const Directory& directory,
                               const std::string& login_agent, const Patience& patience) {
  tag_ = "spawnd-" + RandomHex(8);
  socket_path_ = directory.PathOf(tag_);
  ASSIGN_OR_RETURN(policy::Strings argv, Arguments(plan, directory, login_agent, tag_));
  ASSIGN_OR_RETURN(auto lifeline, SocketPair());
  ASSIGN_OR_RETURN(auto messages, SocketPair());
  ASSIGN_OR_RETURN(tether_,
                   Process::Start({.argv = std::move(argv),
                                   .fds = {lifeline.second.get(), -1, messages.second.get()},
                                   .directory = directory.path()}));
  lifeline_ = std::move(lifeline.first);
  messages_ = std::move(messages.first);
  messages.second.Reset();
  // ssh listens once it has logged in.
  for (std::string said; access(socket_path_.c_str(), F_OK) != 0;) {
    if (!ReadMessages(said)) return LoginFailure(plan, said);
    const absl::Status waited = patience.Pause();
    if (absl::IsDeadlineExceeded(waited)) return LoginFailure(plan, "the login took too long");
    RETURN_IF_ERROR(waited);
  }
  return absl::OkStatus();
}

absl::Status Connection::StartControl(const Patience& patience) {
  ASSIGN_OR_RETURN(UniqueFd control, ConnectUnix(socket_path_, SOCK_NONBLOCK));
  ASSIGN_OR_RETURN(auto orders, SocketPair());
  ASSIGN_OR_RETURN(auto replies, SocketPair());
  const int far = replies.second.get();
  RETURN_IF_ERROR(OpenSession(control.get(),
                              {ControlCommand(tag_), {orders.second.get(), far, far}}, patience));
  RETURN_IF_ERROR(ReadTagged(replies.first.get(), tag_, control.get(), patience).status());
  control_ = std::move(control);
  orders_ = std::move(orders.first);
  replies_ = std::move(replies.first);
  return absl::OkStatus();
}

Connection::~Connection() {
  if (group() == 0) return;
  Close();
  // The control session ends when it has killed everything.
  pollfd control[] = {{control_.get(), POLLIN}};
  if (control_.valid()) Patience{MonotonicNow() + kFarewell}.Await(control).IgnoreError();
  shutdown(lifeline_.get(), SHUT_WR);
  pollfd tether[] = {{lifeline_.get(), POLLIN}};
  Patience{MonotonicNow() + kFarewell}.Await(tether).IgnoreError();
  kill(-group(), SIGKILL);
  unlink(socket_path_.c_str());
}

bool Connection::ReadMessages(std::string& text) {
  char buffer[1024];
  for (;;) {
    const ssize_t got = recv(messages_.get(), buffer, sizeof(buffer), MSG_DONTWAIT);
    if (got <= 0) return got < 0 && errno == EAGAIN;
    if (text.size() < kMaxMessageBytes) text.append(buffer, got);
  }
}

bool Connection::Alive() {
  // Left unread, they would block ssh in the end.
  std::string dropped;
  pollfd control = {control_.get(), POLLIN};
  return ReadMessages(dropped) && !closed_.raised() && poll(&control, 1, 0) == 0;
}

std::shared_ptr<const UniqueFd> Connection::Reserve() {
  const std::lock_guard lock(sessions_mutex_);
  std::erase_if(sessions_, [](const auto& socket) { return HasHungUp(socket->get()); });
  if (sessions_.size() >= capacity_) return nullptr;
  absl::StatusOr<UniqueFd> socket = ConnectUnix(socket_path_, SOCK_NONBLOCK);
  if (!socket.ok()) return nullptr;
  return sessions_.emplace_back(std::make_shared<const UniqueFd>(*std::move(socket)));
}

bool Connection::LimitSessions() {
  const std::lock_guard lock(sessions_mutex_);
  std::erase_if(sessions_, [](const auto& socket) { return HasHungUp(socket->get()); });
  capacity_ = std::clamp<size_t>(sessions_.size(), 1, capacity_);
  return !sessions_.empty();
}

absl::Status Connection::Order(const std::string& order) {
  const std::string line = order + "\n";
  if (send(orders_.get(), line.data(), line.size(), MSG_DONTWAIT | MSG_NOSIGNAL) ==
      std::ssize(line)) {
    return absl::OkStatus();
  }
  // No order may be lost: this way everything is killed instead.
  Close();
  return absl::UnavailableError("the connection was lost");
}

absl::StatusOr<bool> Connection::End(const std::string& arguments, Patience patience) {
  patience.interruptions.push_back(&closed_);
  std::unique_lock lock(replies_mutex_, std::defer_lock);
  while (!lock.try_lock_for(std::chrono::milliseconds(50))) {
    if (absl::Status waited = patience.Pause(); !waited.ok()) {
      RETURN_IF_ERROR(Order("end " + arguments));
      return waited;
    }
  }
  // Numbered, because nobody may have waited for an earlier one's reply.
  const std::string name = absl::StrCat("end", ++ends_);
  RETURN_IF_ERROR(Order(absl::StrCat(name, " ", arguments)));
  const absl::StatusOr<std::string> reply =
      ReadTagged(replies_.get(), absl::StrCat(tag_, " ", name), control_.get(), patience);
  if (reply.ok()) return *reply == "signal";
  const absl::Status& why = reply.status();
  if ((absl::IsCancelled(why) || absl::IsDeadlineExceeded(why)) && Alive()) return why;
  Close();
  return absl::UnavailableError("the connection was lost");
}

std::optional<uint64_t> Connection::BytesWritten() const {
  ucred ssh = {};
  socklen_t size = sizeof(ssh);
  if (getsockopt(control_.get(), SOL_SOCKET, SO_PEERCRED, &ssh, &size) != 0) return std::nullopt;
  const std::string counts = ReadFile(absl::StrCat("/proc/", ssh.pid, "/io"), 4096).value_or("");
  for (absl::string_view line : absl::StrSplit(counts, '\n')) {
    uint64_t bytes = 0;
    if (absl::ConsumePrefix(&line, "wchar:") && absl::SimpleAtoi(line, &bytes)) return bytes;
  }
  return std::nullopt;
}

void Connection::Close() {
  closed_.Raise();
  shutdown(orders_.get(), SHUT_WR);
}

}  // namespace spawnd::broker::ssh
