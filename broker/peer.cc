#include "broker/peer.h"

#include <poll.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"

namespace spawnd::broker {
namespace {

constexpr int kPeerPidfd = 77;  // SO_PEERPIDFD, from kernel 6.5.
constexpr size_t kMaxProcBytes = 1 << 20;

// In how many pid namespaces the process has an id, or 0 if it is gone. Any user may read this,
// while its namespace links need the right to trace it.
size_t PidNamespaceDepth(const std::string& proc) {
  const std::string status = ReadFile(proc + "/status", kMaxProcBytes).value_or("");
  const size_t start = status.find("\nNSpid:");
  if (start == std::string::npos) return 0;
  return std::count(&status[start], &status[std::min(status.find('\n', start + 1), status.size())],
                    '\t');
}

bool MapsEveryUid(const std::string& proc) {
  const std::string map = ReadFile(proc + "/uid_map", kMaxProcBytes).value_or("");
  const std::vector<std::string> words =
      absl::StrSplit(map, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  return words == std::vector<std::string>{"0", "0", "4294967295"};
}

// A sandbox has a pid namespace below the broker's and a user namespace with few ids, and cannot
// leave either. A container that root started has only the first.
bool MayBeSandboxed(int socket, pid_t pid) {
  // Not below the broker's pid namespace at all: another container in the same pod, for one.
  if (pid == 0) return false;
  int raw_pidfd = -1;
  socklen_t size = sizeof(raw_pidfd);
  if (getsockopt(socket, SOL_SOCKET, kPeerPidfd, &raw_pidfd, &size) != 0 && errno != ENOPROTOOPT) {
    return true;
  }
  const UniqueFd pidfd(raw_pidfd);

  static const size_t own_depth = PidNamespaceDepth("/proc/self");
  const std::string proc = absl::StrCat("/proc/", pid);
  const size_t depth = PidNamespaceDepth(proc);
  if (depth == 0 || (depth != own_depth && !MapsEveryUid(proc))) return true;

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

absl::StatusOr<ucred> PeerCredentials(int socket) {
  ucred peer;
  socklen_t size = sizeof(peer);
  RETURN_IF_ERROR(Check(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size),
                        "cannot identify a connection's peer"));
  return peer;
}

absl::StatusOr<Peer> IdentifyPeer(int socket) {
  ASSIGN_OR_RETURN(const ucred peer, PeerCredentials(socket));
  ASSIGN_OR_RETURN(std::vector<gid_t> groups, PeerGroups(socket));
  return Peer{{.uid = peer.uid,
               .gid = peer.gid,
               .groups = std::move(groups),
               .escaped = MayBeSandboxed(socket, peer.pid)}};
}

}  // namespace spawnd::broker
