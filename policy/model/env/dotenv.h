#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "base/secret.h"

namespace spawnd::policy {

// The variables of one profile's env files, in the dialect of docs/policy.md. An error gives the
// file, the line and the cause, and none of the file's text.
class Dotenv {
 public:
  struct Variable {
    Secret value;
    // Why there is no value, if there is none. It is an error only for a profile that uses it.
    absl::Status fault;
    std::set<std::string> files;  // Its own, and those of the variables that it expands.
  };

  // Reads one more file, which can expand and replace what earlier ones set. `path` is for errors.
  absl::Status Add(const std::string& path, absl::string_view content);

  const std::map<std::string, Variable>& variables() const { return variables_; }

  // The first line of the latest file that throws away what an earlier line of it set.
  struct Repeat {
    size_t line;
    size_t earlier;
  };
  const std::optional<Repeat>& repeat() const { return repeat_; }

 private:
  class Parser;

  std::map<std::string, Variable> variables_;
  std::optional<Repeat> repeat_;
  size_t expanded_bytes_ = 0;
};

}  // namespace spawnd::policy
