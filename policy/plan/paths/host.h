#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace spawnd::policy {

struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;
  bool operator==(const FileId&) const = default;
};

// Where a path leads.
struct Resolved {
  struct Link {
    std::string path;  // Of the link itself, with no links before it.
    std::string to;
    uid_t owner = 0;
    FileId id;
    int64_t born = 0;
  };

  std::string path;         // With no links. Past a step that failed, the rest is as written.
  std::vector<Link> links;  // Each one that was followed, in order.
  int error = 0;            // The errno of the step that failed. The rest is then unset.
  FileId id;
  // When it was made, or else last changed: a new file may get an old one's inode.
  int64_t born = 0;
  mode_t mode = 0;
  uid_t owner = 0;

  bool exists() const { return error == 0; }
  bool absent() const { return error == ENOENT || error == ENOTDIR; }
  bool is_directory() const { return S_ISDIR(mode); }
  bool is_file() const { return S_ISREG(mode); }
};

// What a directory holds that is not for every user to read, and where to look for more.
struct Listing {
  struct Private {
    std::string path;
    uid_t owner = 0;
    gid_t group = 0;
    bool for_group = false;  // Its group has some access.
    bool for_some = false;   // An access control list may give others some.
  };
  std::vector<Private> closed;
  std::vector<std::string> open_directories;
};

// All that planning may learn about the machine. It can only look.
class Host {
 public:
  virtual ~Host() = default;

  virtual Resolved Resolve(const std::string& path) const = 0;

  // These take a path from Resolve() and follow no link, so a swap since then is an error.
  virtual absl::StatusOr<std::string> Read(const std::string& path, size_t limit) const = 0;
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& path) const = 0;
  // Whether the directory may be both listed and entered.
  virtual bool MayBrowse(const std::string& path) const = 0;
  // Takes a path as List() does. Unless overridden, it looks at this machine.
  virtual absl::StatusOr<Listing> ListPrivate(const std::string& path) const;
};

// The machine with each party's rights. They differ only in a system broker.
struct Views {
  const Host& broker;  // For secrets' sources and spawnd's own files.
  const Host& caller;  // For what a request names.
  const Host& worker;  // For everything else.
};

// This machine, seen with the calling thread's rights.
const Host& LocalHost();

}  // namespace spawnd::policy
