#ifndef SPAWND_POLICY_PLAN_MOUNT_H_
#define SPAWND_POLICY_PLAN_MOUNT_H_

#include <optional>
#include <string>

#include "policy/plan/host.h"

namespace spawnd::policy {

// Paths inside every sandbox.
inline constexpr char kRunDirectory[] = "/run/spawnd";
inline constexpr char kBrokerSocket[] = "/run/spawnd/broker.sock";
inline constexpr char kProgramDirectory[] = "/run/spawnd/bin";
inline constexpr char kAgentSocket[] = "/run/spawnd/agent.sock";

// The authorities that the proxy and the worker trust, in PEM, if the profile has placeholders or
// ca_files. With placeholders, the broker adds the sandbox's own to the worker's copy.
inline constexpr char kAuthorities[] = "/run/spawnd/ca-certificates.crt";
// On the sandbox's loopback, above the kernel's usual range for outgoing connections.
inline constexpr int kProxyPort = 61080;

// One thing in a sandbox's file system.
struct Mount {
  enum class Kind {
    kBind,       // The host's `source`.
    kState,      // The directory `source` in the broker's state, created on first use.
    kTmpfs,      // Empty at first.
    kProc,       // The sandbox's own; `writable` leaves its settings uncovered.
    kDev,        // Minimal.
    kDirectory,  // Empty.
    kSymlink,    // To `source`.
    kFile,       // With `content`.
    kPin,        // What is there cannot be renamed or removed.
    kReadOnly,   // Nor changed.
    kHide,       // Nor seen.
  };

  Kind kind;
  std::string target;
  std::string source;
  std::optional<FileId> id;  // The file that the source, or a cover's target, must still be.
  // Which file it was planned for. When the host replaces that, the mount may fall off.
  std::pair<FileId, int64_t> planned;
  bool writable = false;
  bool devices = false;
  bool public_only = false;  // Shows only what any user may read.
  bool brokers = false;      // The source is spawnd's own, and is opened with its rights.
  mode_t mode = 0;
  std::string content;
  bool operator==(const Mount&) const = default;
};

inline Mount FileMount(std::string target, std::string content, mode_t mode = 0644) {
  return {.kind = Mount::Kind::kFile,
          .target = std::move(target),
          .mode = mode,
          .content = std::move(content)};
}

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PLAN_MOUNT_H_
