#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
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
class Approval;
class ApproveResponse;
class DescribeResponse;
class GuardResponse;
class HomesResponse;
class LoginsResponse;
class ListResponse;
class ReloadResponse;
class ShareResponse;
class Started;
class WatchEvent;
}  // namespace v1

namespace client {
class Connection;
}  // namespace client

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

// A directory beside the workspace, with the same protections.
struct AddedDirectory {
  std::string path;  // In the profile's workspace.roots. It may be relative, as Command::cwd.
  bool read_only = false;
};

// Less than the profile gives, for one command and all that it spawns. See docs/narrowing.md.
struct Restriction {
  bool read_only = false;
  bool no_network = false;
  bool no_agent = false;
  // Unset: all that the profile has. Empty: none.
  std::optional<std::vector<std::string>> only_hosts;
  std::optional<std::vector<std::string>> only_secrets;
};

// What to run. Only `profile` and `argv` are required. Arguments, directories and the values of
// variables may hold any byte but NUL; all other text must be UTF-8.
struct Command {
  std::string profile;
  std::vector<std::string> argv;
  // Where to start, and what to mount as the workspace. Relative paths start at this process's
  // working directory. Defaults: `caller_cwd`, and the git work tree around it. `cwd` lies in the
  // workspace, or is a directory of the sandbox such as /tmp.
  std::string cwd;
  std::string workspace;
  bool no_workspace = false;
  // Each name must match the profile's env.from_caller, or be a secret that has from_caller.
  std::map<std::string, std::string> env;
  Stdio input = Stdio::kDefault;
  Stdio output = Stdio::kDefault;
  Stdio error = Stdio::kDefault;
  std::optional<Terminal> terminal;
  // Descriptors of the worker, from 3 to 255, that each get one end of a socket pair.
  std::vector<int> extra_fds;
  // It can only shorten the profile's. Once it has passed, a broker that does not answer for 3
  // seconds is a DeadlineExceeded error.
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
  // The worker outlives its handle and this process. Its streams stay with the broker, for Attach.
  bool detach = false;
  // From SIGTERM to SIGKILL when the broker ends the command. Default: 2 seconds.
  std::optional<absl::Duration> grace;
  // If the named sandbox does not fit this command, end its processes and make a new one.
  bool replace = false;
  // Run only in the named sandbox that has this SandboxUse::id.
  std::string sandbox_id;
  // Fail, as START_TIMEOUT, unless the program has started within this time.
  std::optional<absl::Duration> start_timeout;
  // At most 16.
  std::vector<AddedDirectory> add_dirs;
  Restriction restrict;
  // If the command needs approval, Spawn calls this with the question, and goes on waiting.
  std::function<void(const v1::Approval&)> on_waiting;
};

// For how long an approval holds.
enum class Lasting {
  kDefault,  // For a host, as kKeep. For anything else, as kOnce.
  kOnce,
  kKeep,  // For the life of the sandbox that asks.
};

// Whom a signal reaches.
struct SignalOptions {
  bool process_group = false;
  bool tree = false;  // Every process of the command, in whatever process group or session.
  std::optional<absl::Duration> grace;  // What is left of the command after this gets SIGKILL.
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
  bool quiet = false;   // Its host is in network.quiet, so a person need not be told.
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
  std::shared_ptr<const v1::Started> started;  // As Worker::started().
};

// The machine-readable reason of a refusal, such as "UNKNOWN_PROFILE"; docs/protocol.md lists them.
// Empty for any other status, such as a lost connection.
std::string RefusalReason(const absl::Status& status);

// A running command. Destroying the handle ends all of its processes: SIGTERM, and SIGKILL after
// the grace. It may outlive its Client. While one thread waits, others may signal, resize and use
// the descriptors. A detached command's handle has no descriptors, and destroying it ends nothing.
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
  // Command::restrict, with what the worker inherits if another one asked for it.
  Restriction restriction() const;
  // The names of the variables that the profile owns. Leave them out of a saved environment.
  std::vector<std::string> managed() const;
  // All that the broker said of the start.
  const v1::Started& started() const;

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
  absl::Status Signal(int signal, const SignalOptions& options) const;

  // Sets the size of terminal_fd().
  absl::Status Resize(uint16_t rows, uint16_t columns) const;

 private:
  friend class Client;
  struct State;
  explicit Worker(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// How to join a detached spawn. It is forgotten once kWait has had its Exit.
struct AttachOptions {
  enum class Mode {
    kInteractive,  // Output to the end, and input. An earlier one fails as TAKEN_OVER.
    kLogs,         // The output that is kept now, and the Exit if there is one.
    kFollow,       // The same, and then all to the end.
    kWait,         // Everything but output.
    kInput,        // Only input.
  };

  Mode mode = Mode::kInteractive;
  uint64_t offset = 0;  // To go on from an earlier Attachment::offset().
  // For kInteractive, if the worker has a terminal: resize it, and start with what makes a screen
  // of this size usable, in place of the kept output. `term` is not used.
  std::optional<Terminal> screen;
};

// A piece of a detached worker's output. A terminal's counts as standard output.
struct Chunk {
  std::string bytes;
  bool is_error = false;
};

// Output that the broker no longer keeps.
struct Dropped {
  uint64_t bytes = 0;
};

// A call that has joined a detached spawn. Destroying it leaves the worker and its input as they
// are. It may outlive its Client. While one thread calls Next, others may call the rest.
class Attachment {
 public:
  using Event = std::variant<Chunk, Dropped, Denied, Notice, Exit>;

  Attachment(Attachment&&) noexcept;
  Attachment& operator=(Attachment&&) noexcept;
  ~Attachment();

  const std::string& profile() const;
  bool has_terminal() const;
  const v1::Started& started() const;  // As Worker::started().
  // How much the worker had written by the end of the last Chunk or Dropped.
  uint64_t offset() const;

  // Blocks for the next event. Empty at the end: after the Exit, the kept output of kLogs, or
  // Leave.
  absl::StatusOr<std::optional<Event>> Next();

  // These take effect in order, so each may wait for the worker to read earlier input. They fail
  // once the call has ended, and Next says why.
  absl::Status Write(std::string_view input);
  absl::Status CloseInput();  // For good. A terminal gets its end-of-file key.
  absl::Status Resize(uint16_t rows, uint16_t columns);
  absl::Status Leave();  // Ends the call once the worker has been given all that was written.

  // Ends the call at once. Input on its way may be lost.
  void Cancel();

 private:
  friend class Client;
  struct State;
  explicit Attachment(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// What happens to this caller's spawns. It may outlive its Client.
class Watcher {
 public:
  Watcher(Watcher&&) noexcept;
  Watcher& operator=(Watcher&&) noexcept;
  ~Watcher();

  // Blocks for the next event. The first lists what is running. The stream's end is an error.
  absl::StatusOr<v1::WatchEvent> Next();

  // From any thread: Next then fails as Cancelled.
  void Cancel();

 private:
  friend class Client;
  struct State;
  explicit Watcher(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// A connection to a broker. Threads may share one, and copies share the connection. If the broker
// has restarted, the next call connects again; no command can run twice.
class Client {
 public:
  // Connects to $SPAWND_SOCKET, else the per-user broker, else the system broker. The error is
  // NotFound only if no socket is named and no broker listens at either default. A broker that does
  // not answer within `patience` is Unavailable.
  static constexpr absl::Duration kPatience = absl::Seconds(30);
  static absl::StatusOr<Client> Connect(absl::Duration patience = kPatience);
  static absl::StatusOr<Client> Connect(const std::string& socket_path,
                                        absl::Duration patience = kPatience);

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
  absl::Status Signal(const std::string& spawn_id, int signal, const SignalOptions& options) const;

  // Joins one of this caller's detached spawns.
  absl::StatusOr<Attachment> Attach(const std::string& spawn_id,
                                    const AttachOptions& options = {}) const;

  // Blocks until a detached spawn has ended. The broker then forgets it, with its output.
  absl::StatusOr<Exit> Wait(const std::string& spawn_id,
                            const std::function<void(const Denied&)>& on_denied = nullptr,
                            const std::function<void(const Notice&)>& on_notice = nullptr) const;

  // Follows this caller's spawns from now on, without their output, and the questions that it has
  // caused or may answer.
  absl::StatusOr<Watcher> Watch() const;

  // Kills everything in one of this caller's named sandboxes, and returns once it is gone.
  absl::Status Stop(const std::string& profile, const std::string& name) const;

  // The effective settings of one profile, or of all that this caller may use. Unless
  // `settings_only`, a profile that is named also says why its spawns would be refused.
  absl::StatusOr<v1::DescribeResponse> Describe(const std::string& profile = "",
                                                bool settings_only = false) const;

  // The broker's status and this caller's spawns and named sandboxes; with `all`, every caller's.
  absl::StatusOr<v1::ListResponse> List(bool all = false) const;

  // Has the broker load its policy again, all or nothing. Only for the broker's owner. With
  // `stop_revoked`, it kills the spawns that the new policy would not grant.
  absl::StatusOr<v1::ReloadResponse> Reload(bool stop_revoked = false) const;

  // The rest are only for a caller outside any sandbox.

  // These answer a question that List or Watch has shown. Only for an approver of its profile.
  absl::StatusOr<v1::ApproveResponse> Approve(const std::string& id,
                                              Lasting lasting = Lasting::kDefault) const;
  absl::StatusOr<v1::ApproveResponse> Reject(const std::string& id) const;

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

  // The logins that are stored for this caller, or for one of its profiles. Logout first forgets
  // one.
  absl::StatusOr<v1::LoginsResponse> Logins(const std::string& profile = "") const;
  absl::StatusOr<v1::LoginsResponse> Logout(const std::string& profile,
                                            const std::string& name) const;

 private:
  struct State;
  explicit Client(std::shared_ptr<State> state);

  absl::StatusOr<Worker> SpawnOn(std::shared_ptr<client::Connection> connection,
                                 const Command& command) const;

  std::shared_ptr<State> state_;
};

}  // namespace spawnd
