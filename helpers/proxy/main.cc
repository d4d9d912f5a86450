// spawnd-proxy: carries one sandbox's connections. It parses what a worker wrote, so it gives up
// everything first: it can use the sockets that it is handed, and nothing else.

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <csignal>
#include <functional>
#include <list>
#include <map>

#include "base/confine/helper.h"
#include "base/ipc/frame.h"
#include "base/status.h"
#include "helpers/proxy/client_handler.h"
#include "helpers/proxy/direct/resolver.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kMaxConnections = 4096;
// Past the limit, this many at once are told so. The rest are closed.
constexpr size_t kMaxTurnedAway = 64;
// Descriptors kept for turned-away connections, pipes, the broker's socket and Asio.
constexpr size_t kSpareFds = 128;
// The broker ends this process sooner, unless it has itself been killed.
constexpr std::chrono::seconds kDrainLimit(10);
// It does so after 2 s.
constexpr std::chrono::milliseconds kRecordLimit(1500);

absl::Status Confine() {
  std::vector<sandbox::Rule> rules =
      sandbox::Allow({"brk", "clock_gettime", "close", "epoll_ctl", "epoll_pwait", "epoll_wait",
                      "exit_group", "futex", "getpid", "getrandom", "gettimeofday", "madvise",
                      "mremap", "munmap", "pipe2", "read", "recvmsg", "restart_syscall", "shutdown",
                      "splice", "sysinfo", "time", "timerfd_settime", "write",
                      // For the files of logins.
                      "fdatasync", "flock", "fstat", "pread64", "pwrite64"});
  const auto allow = [&rules](const char* call, std::vector<scmp_arg_cmp> conditions) {
    rules.push_back({.call = call, .conditions = std::move(conditions)});
  };
  allow("fcntl", {{1, SCMP_CMP_EQ, F_SETPIPE_SZ}});
  allow("getsockopt", {{1, SCMP_CMP_EQ, SOL_IP}, {2, SCMP_CMP_EQ, kOriginalDestination}});
  allow("ioctl", {{1, SCMP_CMP_EQ, FIONBIO}});
  allow("mmap", {{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}});
  // MSG_FASTOPEN would connect a socket.
  allow("sendmsg", {{2, SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, 0}});
  allow("setsockopt", {{1, SCMP_CMP_EQ, SOL_SOCKET}, {2, SCMP_CMP_EQ, SO_LINGER}});
  for (const scmp_datum_t option : {TCP_CONGESTION, TCP_NODELAY, TCP_NOTSENT_LOWAT, TCP_QUICKACK}) {
    allow("setsockopt", {{1, SCMP_CMP_EQ, IPPROTO_TCP}, {2, SCMP_CMP_EQ, option}});
  }
  return sandbox::ConfineHelper(rules);
}

absl::StatusOr<size_t> RoomForConnections() {
  rlimit files;
  RETURN_IF_ERROR(Check(getrlimit(RLIMIT_NOFILE, &files), "cannot read the limit on open files"));
  files.rlim_cur = std::min<rlim_t>(files.rlim_max, 2 * kMaxConnections + kSpareFds);
  RETURN_IF_ERROR(Check(setrlimit(RLIMIT_NOFILE, &files), "cannot set the limit on open files"));
  return files.rlim_cur > kSpareFds ? (files.rlim_cur - kSpareFds) / 2 : 0;
}

class Proxy {
 public:
  Proxy(const Executor& executor, size_t room)
      : executor_(executor),
        room_(room),
        services_(executor, std::bind_front(&Proxy::Follow, this)) {
    services_.adopt = std::bind_front(&Proxy::Adopt, this);
  }

  // Returns when the sandbox has ended.
  Task<> Serve() {
    while (true) {
      BrokerLink::Accepted accepted = co_await broker_.Accept();
      if (accepted.sockets.empty()) break;
      if (accepted.resolver) {
        Start(executor_, resolver_.Serve(std::move(accepted.sockets[0])),
              [this](const std::exception_ptr& error) {
                // The next proxy will answer.
                if (!broker_.ended()) std::rethrow_exception(error);
              });
        continue;
      }
      try {
        Admit(std::move(accepted.sockets), std::move(accepted.permits));
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // Only that connection is lost.
      }
    }
    resolver_.Stop();
    for (ProxyConnection& connection : connections_) connection.SandboxEnded();
    for (ProxyConnection& connection : turned_away_) connection.SandboxEnded();
    services_.traffic.Hurry();
  }

  void RecordWhatIsOpen() { services_.traffic.CloseAll(); }
  bool IsStoring() const { return std::ranges::any_of(connections_, &ProxyConnection::storing); }

 private:
  // Closes each connection that the new settings would not give.
  void Follow(const Settings& old) {
    const Settings& settings = broker_.settings();
    services_.tls.Update(old);
    services_.keyring.Update(settings);
    services_.logins.Update();
    const bool other_trust = old.trusted() != settings.trusted();
    std::map<std::string, Endpoint> closed;
    for (ProxyConnection& connection : connections_) {
      const Permits& permits = connection.permits;
      std::string why = permits.WhyRevoked(settings);
      if (why.empty() && other_trust && connection.outside.tls() != nullptr) {
        why = "network.ca_files has changed";
      }
      if (why.empty() || connection.outside.aborted() || connection.storing) continue;
      connection.outside.Abort();
      connection.inside.Abort();
      closed.emplace(why, permits.endpoints.empty() ? Endpoint() : permits.endpoints.front());
    }
    for (const auto& [why, endpoint] : closed) {
      broker_.Deny(REVOKED,
                   Refusal(403, absl::StrCat("open connections were closed, because ", why, ".")),
                   endpoint);
    }
  }

  void Admit(std::vector<UniqueFd> sockets, Permits permits) {
    const bool relay = sockets.size() == 2;
    const bool full = connections_.size() >= room_;
    if (full && (relay || turned_away_.size() >= kMaxTurnedAway)) return;
    // The sandbox's loopback has no congestion, and pacing there, as BBR does, costs a timer for
    // each packet. Any user may choose reno.
    constexpr absl::string_view kUnpaced = "reno";
    setsockopt(sockets[0].get(), IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
    std::optional<Endpoint> dialled;
    if (!relay) dialled = RedirectedFrom(sockets[0].get(), broker_.settings());
    if (full && dialled) return;
    std::list<ProxyConnection> fresh;
    ProxyConnection& connection = fresh.emplace_back(executor_);
    connection.inside.Open(std::move(sockets[0]));
    if (relay) connection.outside.Open(std::move(sockets[1]));
    connection.delivering = relay;
    connection.permits = std::move(permits);
    // The policy may have changed while a relay was dialled.
    if (!connection.permits.WhyRevoked(broker_.settings()).empty()) {
      return connection.inside.Reset();
    }
    std::list<ProxyConnection>& list = full ? turned_away_ : connections_;
    list.splice(list.begin(), fresh);
    Start(executor_,
          relay  ? Relay(connection)
          : full ? TurnAway(connection)
                 : ServeClient(connection, services_, std::move(dialled)),
          [&list, entry = list.begin()](const std::exception_ptr&) { list.erase(entry); });
  }

  bool Adopt(const std::function<Task<>(ProxyConnection&)>& serve) {
    if (connections_.size() >= room_) return false;
    std::list<ProxyConnection> fresh;
    Task<> task = serve(fresh.emplace_back(executor_));
    connections_.splice(connections_.begin(), fresh);
    Start(executor_, std::move(task),
          [this, entry = connections_.begin()](const std::exception_ptr&) {
            connections_.erase(entry);
          });
    return true;
  }

  Task<> Relay(ProxyConnection& connection) {
    std::optional<Traffic::Entry> entry;
    if (const auto& relay = connection.permits.relay; relay && !relay->published())
      entry.emplace(services_.traffic, Endpoint{"localhost", relay->port()}, connection.outside);
    co_await connection.Tunnel(nullptr);
  }

  Task<> TurnAway(ProxyConnection& connection) const {
    const Refusal refusal(503, absl::StrCat("the sandbox's proxy takes ", room_,
                                            " connections at once. Close some."));
    co_await connection.inside.Write(Serialize(refusal));
    co_await connection.Linger();
  }

  const Executor executor_;
  const size_t room_;
  Services services_;
  BrokerLink& broker_ = services_.broker;
  Resolver resolver_{broker_};
  std::list<ProxyConnection> connections_;
  std::list<ProxyConnection> turned_away_;
};

absl::Status Run() {
  signal(SIGPIPE, SIG_IGN);
  // A login's file is the only one that it writes.
  signal(SIGXFSZ, SIG_IGN);
  const rlimit size = {2 * LoginFile::kLineBytes, 2 * LoginFile::kLineBytes};
  RETURN_IF_ERROR(Check(setrlimit(RLIMIT_FSIZE, &size), "cannot limit the size of files"));
  ASSIGN_OR_RETURN(const size_t room, RoomForConnections());
  RETURN_IF_ERROR(StartTls());
  // Static, so that a failure leaves the broker's socket open for its report.
  static boost::asio::io_context context(1);
  static Proxy proxy(context.get_executor(), room);
  RETURN_IF_ERROR(Confine());
  Start(context.get_executor(), proxy.Serve(), [](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
    context.stop();
  });
  context.run();
  context.restart();
  context.run_for(kRecordLimit);
  proxy.RecordWhatIsOpen();
  context.restart();
  context.run_for(kDrainLimit);
  while (proxy.IsStoring() && context.run_one() != 0) {
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace spawnd::proxy

int main() {
  absl::Status status;
  try {
    status = spawnd::proxy::Run();
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (status.ok()) _exit(0);
  spawnd::proxy::FromProxy report;
  report.mutable_denial()->set_reason(spawnd::proxy::PROXY_UNAVAILABLE);
  report.mutable_denial()->set_message(absl::StrCat("its proxy failed: ", status.message()));
  spawnd::SendMessage(spawnd::proxy::kBrokerFd, report).IgnoreError();
  _exit(1);
}
