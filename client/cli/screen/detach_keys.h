#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace spawnd::cli {

inline constexpr char kDetachPrefix = '\x1d';  // Ctrl-].

// Finds Ctrl-] then d among typed keys, also as the kitty and modifyOtherKeys encodings send them.
// Ctrl-] twice stands for one, and before any other key for itself. Pasted text is never a command.
class DetachKeys {
 public:
  // Returns the keys that are for the worker.
  std::string Feed(absl::string_view typed);

  // Whether it holds the start of a sequence. If no more comes soon, that was the Escape key: call
  // Flush, which returns as Feed does.
  bool in_sequence() const { return !sequence_.empty(); }
  std::string Flush();

  bool after_prefix() const { return !prefix_.empty(); }
  bool detached() const { return detached_; }

 private:
  std::string Take(const std::string& key);

  std::string sequence_;
  std::string prefix_;  // Ctrl-] as it was sent, and the releases that followed it.
  bool pasting_ = false;
  bool detached_ = false;
};

}  // namespace spawnd::cli
