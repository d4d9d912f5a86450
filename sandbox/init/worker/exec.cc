#include "sandbox/init/worker/exec.h"

#include <unistd.h>

#include <cstring>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/refusal.h"

namespace spawnd::sandbox {
namespace {

constexpr char kDefaultPath[] = "/bin:/usr/bin";

std::vector<std::string> Candidates(const std::string& command, const std::vector<char*>& envp) {
  if (command.empty()) return {};
  if (command.find('/') != std::string::npos) return {command};
  absl::string_view path = kDefaultPath;
  for (const char* entry : envp) {
    absl::string_view variable = entry;
    if (!absl::ConsumePrefix(&variable, "PATH=")) continue;
    path = variable;
    break;
  }
  std::vector<std::string> files;
  for (const absl::string_view directory : absl::StrSplit(path, ':')) {
    files.push_back(absl::StrCat(directory.empty() ? "." : directory, "/", command));
  }
  return files;
}

// Returns errno. A file in no format that the kernel knows is taken for a shell script.
int TryExec(std::string& file, std::vector<char*> argv, const std::vector<char*>& envp) {
  execve(file.c_str(), argv.data(), envp.data());
  if (errno != ENOEXEC) return errno;
  std::string shell = "/bin/sh";
  argv[0] = file.data();
  argv.insert(argv.begin(), shell.data());
  execve(shell.c_str(), argv.data(), envp.data());
  return errno;
}

}  // namespace

absl::Status Exec(std::vector<std::string> argv, std::string& environment) {
  if (argv.empty()) return absl::InvalidArgumentError("there is no command");
  std::vector<char*> arguments;
  for (std::string& argument : argv) {
    if (argument.find('\0') != std::string::npos) {
      return absl::InvalidArgumentError("an argument holds a NUL byte");
    }
    arguments.push_back(argument.data());
  }
  arguments.push_back(nullptr);
  std::vector<char*> envp;
  for (size_t at = 0; at < environment.size(); at += strlen(&environment[at]) + 1) {
    envp.push_back(&environment[at]);
  }
  std::vector<std::string> files = Candidates(argv[0], envp);
  envp.push_back(nullptr);

  absl::Status failure = Refuse(reason::kCommandNotFound, "no such command in the sandbox");
  for (std::string& file : files) {
    const int error = TryExec(file, arguments, envp);
    if (error == E2BIG) {
      return Refuse(reason::kLimitExceeded, "the arguments and environment are too large to run");
    }
    if (access(file.c_str(), F_OK) != 0) continue;
    failure = error == ENOENT
                  ? Refuse(reason::kCommandNotExecutable,
                           "the file exists, but its interpreter is missing in the sandbox")
                  : Refuse(reason::kCommandNotExecutable, "cannot be run: ", strerror(error));
    if (error != ENOENT && error != EACCES) break;
  }
  return failure;
}

}  // namespace spawnd::sandbox
