#include "broker/accept/peer.h"

#include <poll.h>

#include <algorithm>
#include <atomic>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/status.h"

namespace spawnd::broker {
namespace {

constexpr int kPeerPidfd = 77;  // SO_PEERPIDFD, from kernel 6.5.
constexpr size_t kMaxProcBytes = 1 << 20;

absl::Status CannotTell(const absl::Status& shortage) {
  return Refuse(reason::kLimitExceeded,
                "the broker cannot tell who is calling: ", shortage.message(),
                ". Wait for spawns to end, or raise its limits.");
}

// Empty if the process is gone or hidden. The broker's own shortage says nothing about it.
absl::StatusOr<std::string> ReadProc(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadFile(path, kMaxProcBytes);
  if (absl::IsResourceExhausted(text.status())) return CannotTell(text.status());
  return text.value_or("");
}

// In how many pid namespaces the process has an id, or 0 if it is gone. Any user may read this,
// while its namespace links need the right to trace it.
absl::StatusOr<size_t> PidNamespaceDepth(const std::string& proc) {
  ASSIGN_OR_RETURN(const std::string status, ReadProc(proc + "/status"));
  const size_t start = status.find("\nNSpid:");
  if (start == std::string::npos) return 0;
  return std::count(&status[start], &status[std::min(status.find('\n', start + 1), status.size())],
                    '\t');
}

absl::StatusOr<bool> MapsEveryUid(const std::string& proc) {
  ASSIGN_OR_RETURN(const std::string map, ReadProc(proc + "/uid_map"));
  const std::vector<std::string> words =
      absl::StrSplit(map, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  return words == std::vector<std::string>{"0", "0", "4294967295"};
}

// A sandbox has a pid namespace below the broker's and a user namespace with few ids, and cannot
// leave either. A container that root started has only the first.
absl::StatusOr<bool> MayBeSandboxed(int socket, pid_t pid) {
  // Not below the broker's pid namespace at all: another container in the same pod, for one.
  if (pid == 0) return false;
  int raw_pidfd = -1;
  socklen_t size = sizeof(raw_pidfd);
  if (getsockopt(socket, SOL_SOCKET, kPeerPidfd, &raw_pidfd, &size) != 0 && errno != ENOPROTOOPT) {
    const absl::Status failure = ErrnoError("cannot open its pidfd");
    if (absl::IsResourceExhausted(failure)) return CannotTell(failure);
    return true;
  }
  const UniqueFd pidfd(raw_pidfd);

  static std::atomic<size_t> own_depth = 0;
  if (own_depth == 0) {
    ASSIGN_OR_RETURN(own_depth, PidNamespaceDepth("/proc/self"));
  }
  const std::string proc = absl::StrCat("/proc/", pid);
  ASSIGN_OR_RETURN(const size_t depth, PidNamespaceDepth(proc));
  if (depth == 0) return true;
  if (depth != own_depth) {
    ASSIGN_OR_RETURN(const bool every_uid, MapsEveryUid(proc));
    if (!every_uid) return true;
  }

  // Last: if it has ended, its id may have been another process's by the time of the reads.
  pollfd ended = {.fd = pidfd.get(), .events = POLLIN};
  return poll(&ended, 1, 0) != 0;
}

absl::StatusOr<std::vector<gid_t>> PeerGroups(int socket) {
  // The first call only measures them.
  socklen_t size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  RETURN_IF_ERROR(Check(getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size),
                        "cannot learn a caller's groups"));
  std::sort(groups.begin(), groups.end());
  return groups;
}

}  // namespace

absl::StatusOr<Peer> IdentifyPeer(int socket) {
  ASSIGN_OR_RETURN(const ucred peer, PeerCredentials(socket));
  ASSIGN_OR_RETURN(std::vector<gid_t> groups, PeerGroups(socket));
  ASSIGN_OR_RETURN(const bool escaped, MayBeSandboxed(socket, peer.pid));
  return Peer{{.uid = peer.uid, .gid = peer.gid, .groups = std::move(groups), .escaped = escaped}};
}

}  // namespace spawnd::broker
