#pragma once

#include <set>
#include <string>

#include "helpers/git/watcher.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {

// Finds Python's virtual environments whose interpreter workers lack. uv takes such a one for
// broken and deletes it, so it is to be read-only.
class Venvs {
 public:
  Venvs(const Settings& settings, Watcher& watcher, Notify notify)
      : settings_(settings), watcher_(watcher), notify_(std::move(notify)) {}

  void NoteChanges(const std::set<std::string>& notable_paths);
  // Returns whether unusable() has changed.
  bool Update();
  const std::set<std::string>& unusable() const { return unusable_; }

 private:
  bool WorkersHave(std::string path) const;
  void Tell(const std::string& venv, const std::string& python) const;

  const Settings& settings_;
  Watcher& watcher_;
  const Notify notify_;
  std::set<std::string> candidates_;  // Each has a link at bin/python.
  std::set<std::string> unusable_;
};

}  // namespace spawnd::git
