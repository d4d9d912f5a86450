#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "policy/plan/paths/host.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// The broker's main socket. If the broker made it, it is
// removed at the end.
class Listener {
 public:
  // The socket that socket activation passed, or else a new one at `path`. Call this before there
  // are other threads.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const std::string& path, bool system);
  ~Listener();

  // Whether it was passed in, by socket activation or by the broker that this one took over from.
  bool activated() const { return activated_; }
  int fd() const { return fd_.get(); }
  const std::string& path() const { return path_; }

  // Lets every user connect, or only the owner. A socket that was passed in keeps its unit's mode.
  void SetShared(bool shared) const;

  // Leaves it for the program that this process is about to become, as socket activation does.
  absl::Status PassOn() const;

 private:
  bool IsStillOurs() const;
  absl::Status Adopt(int count);
  absl::Status Create(const std::string& path, bool system);

  UniqueFd fd_;
  std::string path_;
  std::optional<policy::FileId> created_;
  bool activated_ = false;
};

}  // namespace spawnd::broker
