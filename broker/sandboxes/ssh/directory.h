#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker::ssh {

// Where one runtime's ssh runs. Every file and socket that ssh needs has a plain name in here, so
// no path is too long for a socket, or has anything in it that ssh would expand. It is locked while
// in use, and removed afterwards.
class Directory {
 public:
  static absl::StatusOr<std::unique_ptr<Directory>> Create(const std::string& parent,
                                                           const std::string& name);
  // Removes those in `parent` that no broker has locked.
  static void Sweep(const std::string& parent);

  Directory(std::string path, UniqueFd fd) : path_(std::move(path)), fd_(std::move(fd)) {}
  ~Directory();

  const std::string& path() const { return path_; }
  // A short path, for this process only.
  std::string PathOf(const std::string& name) const;

 private:
  const std::string path_;
  const UniqueFd fd_;
};

}  // namespace spawnd::broker::ssh
