#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace spawnd::cli {

// Exit codes of `run`, `attach` and `wait`, beside the worker's own.
inline constexpr int kExitTimeout = 124;
inline constexpr int kExitRunFailed = 125;
inline constexpr int kExitNotExecutable = 126;
inline constexpr int kExitNotFound = 127;
inline constexpr int kExitSignalBase = 128;
// Exit codes of the other commands.
inline constexpr int kExitFindings = 1;
inline constexpr int kExitCouldNotRun = 2;

// Options that may stand before or after the subcommand. An empty path was not given.
struct GlobalOptions {
  std::string socket;
  std::string policy;
  std::string state_dir;
  bool json = false;
};

struct RunOptions {
  std::optional<std::string> profile;
  std::optional<std::string> sandbox;
  std::string cwd;
  std::string workspace;
  bool no_workspace = false;
  std::vector<std::string> add_dirs;  // DIR[:ro].
  std::vector<std::string> env;       // NAME or NAME=VALUE.
  bool read_only = false;
  bool no_network = false;
  bool no_agent = false;
  bool no_secrets = false;
  std::vector<std::string> only_hosts;
  std::vector<std::string> only_secrets;
  bool terminal = false;
  bool no_terminal = false;
  bool no_input = false;
  bool detach = false;
  bool pass_input = false;
  bool replace = false;
  std::optional<std::string> sandbox_id;
  std::optional<std::string> timeout;
  std::optional<std::string> start_timeout;
  std::optional<std::string> grace;
  std::vector<int> keep_fds;
  std::vector<std::string> labels;   // KEY=VALUE.
  std::vector<std::string> publish;  // [HOST_PORT:]PORT.
  std::vector<std::string> argv;
};

// For the commands that act on a running spawn.
struct SpawnFlags {
  // attach
  bool no_input = false;
  bool close_input = false;
  // logs
  bool follow = false;
  // kill
  bool tree = false;
  std::optional<std::string> grace;
};

// Which broker and caller a policy is judged for.
struct ReviewFlags {
  bool offline = false;
  bool system = false;
  std::string user;
  std::optional<std::vector<std::string>> groups;
  std::string home;
  std::string ceiling;
};

struct PolicyFlags {
  // check
  bool sarif = false;
  std::string fail_on = "medium";
  // explain; the first two also verify
  std::string cwd;
  std::string workspace;
  std::optional<std::string> variable;
  std::optional<std::string> path;
  std::optional<std::string> host;
  std::optional<std::string> request;
  std::vector<std::string> command;
  // who-can
  std::optional<std::string> at;
  // diff
  std::string new_file;
};

struct AuditFlags {
  std::vector<std::string> directories;
  // Alternatives, but for `labels`, which must all hold.
  std::vector<std::string> secrets;
  std::vector<std::string> profiles;
  std::vector<std::string> callers;
  std::vector<std::string> events;
  std::vector<std::string> labels;
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::vector<std::string> heads;
  std::optional<size_t> lines;
  std::string cursor_file;
  bool no_readers = false;
  bool follow = false;
};

inline constexpr const char* kPresets[] = {"@npm",   "@pip", "@cargo", "@go",
                                           "@maven", "@apt", "@github"};
inline constexpr const char* kToolchains[] = {"nvm",  "pyenv", "uv", "rustup",
                                              "mise", "pnpm",  "go", "conda"};

struct AllowFlags {
  std::vector<std::string> hosts;  // With presets.
  std::vector<std::string> tools;
};

struct ApprovalFlags {
  bool watch = false;
  bool once = false;
  bool keep = false;
};

struct InitFlags {
  std::optional<std::string> name;
  std::string key_file;
  std::optional<std::string> key_command;
  std::string key_variable;
};

struct Arguments {
  int (*command)(const Arguments&) = nullptr;  // Returns the exit code.
  GlobalOptions global;
  RunOptions run;
  SpawnFlags spawn;
  std::string operand;  // The one word that a subcommand takes, such as a profile or an id.
  std::string profile;  // The one named to `stop`, `share`, `home`, `logins` or `logout`.
  std::vector<std::string> profiles;  // Those named to `doctor`.
  bool all = false;
  bool stop_revoked = false;
  AllowFlags allow;
  ReviewFlags review;
  PolicyFlags policy;
  AuditFlags audit;
  std::string signal = "TERM";
  InitFlags init;
  ApprovalFlags approval;
};

// The arguments; or an exit code, after printing help, the version, completions or a usage error.
std::variant<Arguments, int> ParseArguments(std::vector<std::string> words);

}  // namespace spawnd::cli
