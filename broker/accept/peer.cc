#include "broker/accept/peer.h"

#include <poll.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>

#include "absl/strings/match.h"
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

// In how many pid namespaces a process has an id, by the NSpid line of this file. 0 if it is gone.
absl::StatusOr<size_t> PidNamespaceDepth(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadProc(path));
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    if (absl::StartsWith(line, "NSpid:") && line != "NSpid:\t-1" && line != "NSpid:\t0") {
      return std::count(line.begin(), line.end(), '\t');
    }
  }
  return 0;
}

bool HasEnded(const UniqueFd& pidfd) {
  pollfd ended = {.fd = pidfd.get(), .events = POLLIN};
  return poll(&ended, 1, 0) != 0;
}

// kHidden: it is in a pid namespace below the broker's, and /proc does not show the rest.
enum class Whereabouts { kOutside, kSandboxed, kHidden };

// A sandbox has a pid namespace below the broker's and a user namespace with few ids, and cannot
// leave either. A container that root started has only the first.
absl::StatusOr<Whereabouts> Locate(int socket, pid_t pid) {
  // Not below the broker's pid namespace at all: another container in the same pod, for one.
  if (pid == 0) return Whereabouts::kOutside;
  int raw_pidfd = -1;
  socklen_t size = sizeof(raw_pidfd);
  if (getsockopt(socket, SOL_SOCKET, kPeerPidfd, &raw_pidfd, &size) != 0 && errno == ENOPROTOOPT) {
    raw_pidfd = static_cast<int>(syscall(SYS_pidfd_open, pid, 0));
  }
  if (raw_pidfd < 0) {
    const absl::Status failure = ErrnoError("cannot open its pidfd");
    if (absl::IsResourceExhausted(failure)) return CannotTell(failure);
    return Whereabouts::kSandboxed;
  }
  const UniqueFd pidfd(raw_pidfd);

  static std::atomic<size_t> own_depth = 0;
  if (own_depth == 0) {
    ASSIGN_OR_RETURN(own_depth, PidNamespaceDepth("/proc/self/status"));
  }
  // By the pidfd, because hidepid can hide the peer's own directory in /proc.
  ASSIGN_OR_RETURN(const size_t depth,
                   PidNamespaceDepth(absl::StrCat("/proc/self/fdinfo/", pidfd.get())));
  if (depth == 0 || HasEnded(pidfd)) return Whereabouts::kSandboxed;
  if (depth == own_depth) return Whereabouts::kOutside;

  ASSIGN_OR_RETURN(const std::string map, ReadProc(absl::StrCat("/proc/", pid, "/uid_map")));
  // If it has ended, the map may be that of another process with its id.
  if (HasEnded(pidfd)) return Whereabouts::kSandboxed;
  if (map.empty()) return Whereabouts::kHidden;
  const std::vector<std::string> words =
      absl::StrSplit(map, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  const bool every_uid = words == std::vector<std::string>{"0", "0", "4294967295"};
  return every_uid ? Whereabouts::kOutside : Whereabouts::kSandboxed;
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
  ASSIGN_OR_RETURN(const Whereabouts where, Locate(socket, peer.pid));
  const bool escaped = where != Whereabouts::kOutside;
  const bool hidden = where == Whereabouts::kHidden;
  return Peer{{.uid = peer.uid,
               .gid = peer.gid,
               .groups = std::move(groups),
               .hidden = hidden,
               .escaped = escaped}};
}

}  // namespace spawnd::broker
