#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "helpers/git/risks/risk.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {

// Takes risks out of git's way, and keeps them in the store. Each is recorded before it is touched.
class Aside {
 public:
  Aside(const Settings& settings, Notify notify)
      : settings_(settings), notify_(std::move(notify)) {}

  // All are of one kind, in one file. Aborted means that the file has changed since.
  absl::Status Put(const std::vector<const Risk*>& risks);
  // Moves a directory to the top of its tree, where it can be examined.
  absl::Status Lift(const std::string& path);
  // Takes the files that were only renamed into the store. No worker may still be writing them.
  void Collect();

  // Whether a worker has had so much set aside that it must be stopped.
  bool flooded() const;

 private:
  absl::Status PutFile(const Risk& risk);
  absl::Status PutSettings(const std::vector<const Risk*>& risks);
  absl::Status PutRebaseCommands(const std::vector<const Risk*>& risks);
  // Returns the item's id, which for the same risks is the same.
  absl::StatusOr<std::string> Record(Item& item, const std::vector<const Risk*>& risks);
  void Tell(const Item& item, const std::string& id);

  const Settings& settings_;
  const Notify notify_;
  std::map<std::string, std::string> ids_;
  std::map<std::string, Item> held_;
  size_t count_ = 0;
};

// Puts an item back, and has every helper of this caller's accept it from now on.
absl::Status Restore(const Settings& settings, const std::string& id);

// Runs `change` while holding git's lock on the file of settings `path`. Aborted if it is taken.
absl::Status WithGitLock(const std::string& path, absl::FunctionRef<absl::Status()> change);

}  // namespace spawnd::git
