#pragma once

#include <functional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "sandbox/init/messages/spec.pb.h"
#include "sandbox/init/worker/mounts.h"
#include "sandbox/init/worker/targets.h"

// Mounts over what a sandbox shows, whether it is being built or is running.
namespace spawnd::sandbox {

// Names the step in a failure.
absl::Status InStep(const Step& step, const absl::Status& status);

absl::Status CheckId(const struct stat& info, const FileId& id);

absl::Status MountReadOnly(int source, int point);

// A read-only tree of a new file, directory or link, as `mode` says, that is made in `directory`.
// Before Linux 6.15, that must be mounted in this process's namespace.
absl::StatusOr<UniqueFd> NewEntry(int directory, mode_t mode, const std::string& content);

class Coverer {
 public:
  // NewEntry(), in some directory that no worker can write.
  using Stash = std::function<absl::StatusOr<UniqueFd>(mode_t, const std::string&)>;

  Coverer(Targets& targets, Stash stash) : targets_(targets), stash_(std::move(stash)) {}

  // A snapshot's files have ids of their own, and no one can replace them.
  void NoteSnapshot(dev_t device) { snapshots_.insert(device); }

  absl::Status Place(const std::string& target, const Step::Cover& cover);

 private:
  // Returns whether there was anything to do.
  absl::StatusOr<bool> Try(const std::string& target, const Step::Cover& cover);
  absl::StatusOr<bool> IsCovered(const std::string& target, int point, const struct stat& info,
                                 const Step::Cover& cover) const;
  absl::StatusOr<UniqueFd> TreeFor(int point, bool directory, const Step::Cover& cover);

  Targets& targets_;
  const Stash stash_;
  std::set<dev_t> snapshots_;
};

}  // namespace spawnd::sandbox
