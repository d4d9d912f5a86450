#pragma once

#include <optional>
#include <string>

#include "base/inside.h"
#include "policy/plan/paths/host.h"

namespace spawnd::policy {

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
    kLinkOver,   // A link to the sandbox's `source`, in place of a file.
    kBindOver,   // The sandbox's directory `source`, in place of another.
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
  bool if_needed = false;    // Of a cover: as in spec.proto.
  bool hides = false;        // Of a kBindOver: it shows only empty files.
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
