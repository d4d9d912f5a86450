#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "spawnd/unique_fd.h"

// The C++ client of the spawnd broker. See docs/client.md.
//
//   absl::StatusOr<spawnd::Client> client = spawnd::Client::Connect();
//   if (!client.ok()) return client.status();
//   absl::StatusOr<spawnd::Output> output = client->Run({.profile = "work", .argv = {"make"}});
namespace spawnd {

// To make a call that returns one of these, include "spawnd/v1/broker.pb.h".
namespace v1 {
class DescribeResponse;
class GuardResponse;
class HomesResponse;
class ListResponse;
class ReloadResponse;
class ShareResponse;
}  // namespace v1

// Where one of the worker's standard streams goes.
enum class Stdio {
  kDefault,   // The terminal if there is one; else /dev/null for input and a pipe for an output.
  kNull,      // /dev/null.
  kPipe,      // A pipe, whose other end the Worker holds.
  kTerminal,  // The terminal, which Command::terminal must ask for.
  kStdout,    // For `error` only: wherever `output` goes, so that the two stay in order.
};

// A new pseudo-terminal.
struct Terminal {
  uint16_t rows = 24;
  uint16_t columns = 80;
  std::string term;  // The worker's TERM. Empty: "xterm-256color".
};

// A TCP port of the sandbox's loopback, on the host's.
struct PublishedPort {
  uint16_t port = 0;       // In the sandbox.
  uint16_t host_port = 0;  // In a Command, 0 picks a free one.
};

// What to run. Only `profile` and `argv` are required. Arguments, directories and the values of
// variables may hold any byte but NUL; all other text must be UTF-8.
struct Command {
  std::string profile;
  std::vector<std::string> argv;
  // Where to start, and what to mount as the workspace. Relative paths start at this process's
  // working directory. Defaults: `caller_cwd`, and the git work tree around it.
  std::string cwd;
  std::string workspace;
  bool no_workspace = false;
  // Each name must match the profile's env.from_caller.
  std::map<std::string, std::string> env;
  Stdio input = Stdio::kDefault;
  Stdio output = Stdio::kDefault;
  Stdio error = Stdio::kDefault;
  std::optional<Terminal> terminal;
  // Descriptors of the worker, from 3 to 255, that each get one end of a socket pair.
  std::vector<int> extra_fds;
  // It can only shorten the profile's.
  std::optional<absl::Duration> timeout;
  // Copied to the audit log. They never authorize anything.
  std::map<std::string, std::string> labels;
  // Unset: this process's working directory, and its $SSH_AUTH_SOCK. Empty: none.
  std::optional<std::string> caller_cwd;
  std::optional<std::string> ssh_auth_sock;
  // Run in this caller's sandbox of this name under `profile`, which is created on first use.
  std::string sandbox;
  // Each must be in the profile's network.publish, and stays for as long as the sandbox does.
  std::vector<PublishedPort> publish;
};

// Where a worker runs.
struct Backend {
  std::string type;    // "local", "ssh" or "container".
  std::string target;  // USER@HOST[:PORT], or the image. Empty for "local".
};

// How a command found its named sandbox.
struct SandboxUse {
  std::string name;
  std::string id;                // Differs from that of any earlier sandbox of the name.
  bool created = false;          // It was made for this command.
  std::string replaced_because;  // If it took the place of an earlier one: why, for a person.
};

// The worker was refused something, and goes on running.
struct Denied {
  std::string capability;
  std::string reason;   // Machine-readable.
  std::string message;  // The cause and the fix.
};

// Something that spawnd did or saw, which the caller should know.
struct Notice {
  std::string reason;   // Machine-readable, such as "HIDDEN" or "SET_ASIDE".
  std::string message;  // What happened, and what to do about it.
  std::string path;     // The file that it is about, if any.
  std::string id;       // For Client::RestoreItem, if the git guard keeps what it set aside.
};

// What all of the sandbox's processes used.
struct Usage {
  absl::Duration wall_time;
  absl::Duration user_time;
  absl::Duration system_time;
  uint64_t peak_memory_bytes = 0;
  uint64_t memory_limit_kills = 0;  // Processes that the kernel killed at limits.memory.
  uint64_t process_limit_hits = 0;  // Processes and threads that limits.processes refused.
};

// How a worker ended. Exactly one of `exit_code` and `signal` is set.
struct Exit {
  enum class Cause {
    kUnknown,      // The broker ended it, for a cause that is newer than this library.
    kFinished,     // By itself, or by a signal that someone sent it.
    kTimeout,      // Its timeout passed.
    kCancelled,    // Its caller cancelled it.
    kShutdown,     // The broker is stopping.
    kSandboxLost,  // Its sandbox was destroyed from outside.
    kRevoked,      // A reload found that the new policy would not grant it.
    kMemoryLimit,  // The kernel killed it, or a child whose death it passed on, at limits.memory.
    kStopped,      // Its named sandbox was stopped.
  };

  std::optional<int> exit_code;
  std::optional<int> signal;
  Cause cause = Cause::kUnknown;
  Usage usage;

  // Whether it finished by itself, with code 0.
  bool success() const { return cause == Cause::kFinished && exit_code == 0; }
};

// What Client::Run collected.
struct Output {
  Exit exit;
  std::string out;  // Standard output, and whatever was written to the terminal.
  std::string err;
  std::vector<Denied> denied;
  std::vector<Notice> notices;
};

// The machine-readable reason of a refusal, such as "UNKNOWN_PROFILE"; docs/protocol.md lists them.
// Empty for any other status, such as a lost connection.
std::string RefusalReason(const absl::Status& status);

// A running command. Destroying the handle kills the worker and everything in its sandbox; in a
// named sandbox, its process group. It may outlive its Client. While one thread waits, others may
// signal, resize and use the descriptors.
class Worker {
 public:
  Worker(Worker&&) noexcept;
  Worker& operator=(Worker&&) noexcept;
  ~Worker();

  // Names the spawn in Client::Signal, Client::List and the audit log.
  const std::string& id() const;
  const std::string& profile() const;
  const Backend& backend() const;
  const std::optional<SandboxUse>& sandbox() const;  // Set if the command named one.
  const std::string& workspace() const;              // Empty if it has none.
  const std::string& cwd() const;
  pid_t pid() const;  // In the broker's pid namespace, for display. 0 on another machine.
  // Those of Command::publish, in order, each with the host port that it got.
  std::vector<PublishedPort> published() const;

  // The caller's ends: close-on-exec, and not valid() unless the command asked for them. Move one
  // out to keep it, or Reset() it to close it: stdin_fd().Reset() ends the worker's input.
  UniqueFd& stdin_fd();
  UniqueFd& stdout_fd();
  UniqueFd& stderr_fd();
  UniqueFd& terminal_fd();               // The master side.
  std::map<int, UniqueFd>& extra_fds();  // By their number in the worker.
  UniqueFd& pidfd();                     // Readable once the worker has ended. Optional on ssh.

  // Blocks until the worker ends; later calls give the same answer. It reads no output, and a
  // worker whose pipe is full does not end. An error means that the broker was lost.
  absl::StatusOr<Exit> Wait(const std::function<void(const Denied&)>& on_denied = nullptr,
                            const std::function<void(const Notice&)>& on_notice = nullptr);

  // Those that Wait has seen so far, with or without `on_notice`.
  std::vector<Notice> notices() const;

  // Signals the worker, or its whole process group.
  absl::Status Signal(int signal, bool process_group = false) const;

  // Sets the size of terminal_fd().
  absl::Status Resize(uint16_t rows, uint16_t columns) const;

 private:
  friend class Client;
  struct State;
  explicit Worker(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// A connection to a broker. Threads may share one, and copies share the connection. If the broker
// has restarted, the next call connects again; no request is ever sent twice.
class Client {
 public:
  // Connects to $SPAWND_SOCKET, else the per-user broker, else the system broker. The error is
  // NotFound only if no socket is named and no broker listens at either default.
  static absl::StatusOr<Client> Connect();
  static absl::StatusOr<Client> Connect(const std::string& socket_path);

  // Takes two unused connections to one broker. Such a client cannot connect again.
  static absl::StatusOr<Client> FromSockets(UniqueFd calls, UniqueFd descriptors);

  // The broker's socket. Empty for a client made by FromSockets.
  const std::string& socket_path() const;

  // Returns once the program is running. After an error, nothing is.
  absl::StatusOr<Worker> Spawn(const Command& command) const;

  // Runs the command to its end, with `input` as its standard input, and collects its output in
  // memory. A worker that fails is not an error: see Output::exit. In a named sandbox it returns
  // when the worker ends, with the output so far, whatever the worker has left running.
  absl::StatusOr<Output> Run(const Command& command, std::string_view input = {}) const;

  // Signals one of this caller's spawns, or its whole process group.
  absl::Status Signal(const std::string& spawn_id, int signal, bool process_group = false) const;

  // Kills everything in one of this caller's named sandboxes, and returns once it is gone.
  absl::Status Stop(const std::string& profile, const std::string& name) const;

  // The effective settings of one profile, or of all that this caller may use.
  absl::StatusOr<v1::DescribeResponse> Describe(const std::string& profile = "") const;

  // The broker's status and this caller's spawns and named sandboxes; with `all`, every caller's.
  absl::StatusOr<v1::ListResponse> List(bool all = false) const;

  // Has the broker load its policy again, all or nothing. Only for the broker's owner. With
  // `stop_revoked`, it kills the spawns that the new policy would not grant.
  absl::StatusOr<v1::ReloadResponse> Reload(bool stop_revoked = false) const;

  // The rest are only for a caller outside any sandbox.

  // Lets `profile` work in the project around `directory` with the profiles that have written it.
  absl::StatusOr<v1::ShareResponse> Share(const std::string& profile,
                                          const std::string& directory = ".") const;

  // This caller's kept homes. ResetHome first sets the profile's aside, and RestoreHome brings back
  // the one that was set aside last.
  absl::StatusOr<v1::HomesResponse> Homes() const;
  absl::StatusOr<v1::HomesResponse> ResetHome(const std::string& profile) const;
  absl::StatusOr<v1::HomesResponse> RestoreHome(const std::string& profile) const;

  // What the git guard has set aside for this caller. RestoreItem first puts one back.
  absl::StatusOr<v1::GuardResponse> Guard() const;
  absl::StatusOr<v1::GuardResponse> RestoreItem(const std::string& id) const;

 private:
  struct State;
  explicit Client(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace spawnd
