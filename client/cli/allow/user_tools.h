#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "policy/model/policy.h"

namespace spawnd::cli {

// The variable's value, or "".
std::string VariableOf(const char* name);

// The absolute path that the variable holds, else `usual`, which starts at the home.
std::string DirectoryOf(const char* variable, const std::string& usual);

bool IsPresent(const std::string& path);

// Finds and runs the user's own programs. They run unconfined, so nothing that a worker can write
// may have a say: not the working directory, and not a project's part of PATH.
class UserTools {
 public:
  explicit UserTools(const policy::Policy& policy);

  // The program's directory is real, and it may be a link itself. "" if PATH lacks it.
  std::string Find(const std::string& program) const;

  // Either stream may hold a credential, so neither is ever shown.
  struct Output {
    bool succeeded = false;
    std::string out;
    std::string err;
  };
  struct Options {
    std::vector<std::string> variables;  // NAME=VALUE.
    std::string directory = "/";
    absl::Duration patience = absl::Minutes(1);
  };
  absl::StatusOr<Output> Run(std::vector<std::string> argv, const Options& options) const;

  // The standard output of a command that must succeed.
  absl::StatusOr<std::string> Ask(const std::vector<std::string>& argv,
                                  const std::vector<std::string>& variables = {}) const;

  bool WorkersCanWrite(const std::string& real_path) const;

 private:
  std::string home_;
  std::vector<std::string> writable_;
  std::vector<std::string> search_path_;
  std::vector<std::string> tools_path_;  // The PATH that they run with.
};

}  // namespace spawnd::cli
