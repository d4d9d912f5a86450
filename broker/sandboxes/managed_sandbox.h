#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "base/daemon/mutex.h"
#include "broker/mediation/network/network.h"
#include "broker/sandboxes/backend.h"
#include "broker/sandboxes/guard/covers.h"
#include "broker/sandboxes/sandbox_sockets.h"
#include "policy/plan/sameness.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// What a command brings to its sandbox.
struct SandboxRequest {
  const SpawnRecord& record;
  std::shared_ptr<const policy::ProtectedPaths> protected_paths;
  std::shared_ptr<const Redactor> secrets;
  std::shared_ptr<const Redactor> callers_secrets;  // Null unless a worker asked for it.
  // Called from another thread, and never after ManagedSandbox::Silence().
  std::function<void(const v1::SpawnEvent&)> on_event;
  // A runtime that was made for its plan beforehand, or null.
  std::unique_ptr<Runtime> prepared;
  // Tells every broker that its home and projects are in use. A named sandbox keeps it.
  std::shared_ptr<const void> locks;
  const std::map<std::string, bool>& lock_names;
  SharedCovers covers;         // What a new sandbox is built with. May be null.
  const v1::Command& command;  // For `replace` and `sandbox_id`.
  // Refuses, as REVOKED, what keeps something that the policy no longer gives.
  std::function<absl::Status(const SpawnRecord&)> check_holdings;
  // Set when a named sandbox is replaced for it, even if the new one then fails.
  std::string& replaced_because;
  const std::string& brought;  // The hash of its values for the secrets that have `from_caller`.
};

// From SIGTERM to SIGKILL.
inline constexpr absl::Duration kDefaultGrace = absl::Seconds(2);

// Why a sandbox ended. The audit log has these names.
enum class Ending { kFinished, kStopped, kIdle, kReplaced, kRevoked, kShutdown, kCancelled, kLost };

// Looks after one runtime from its opening to its end. A runtime that is kept between commands, or
// has sockets to serve, gets a thread. Safe to share between threads.
class ManagedSandbox : public std::enable_shared_from_this<ManagedSandbox> {
 public:
  struct State {
    SpawnRecord latest;  // With the secret names of all its commands.
    std::shared_ptr<const Redactor> callers_secrets;
    policy::Strings offered;  // By any of its commands.
    absl::Time last_use;
    size_t running = 0;
    bool open = false;
    bool ending = false;
  };

  // `first` has entered it. With `on_closed` it is kept: it outlasts its commands, and calls that
  // once nothing is left of it. `setup` outlives this.
  ManagedSandbox(const GateSetup& setup, SandboxRequest& first,
                 std::function<void(const ManagedSandbox&)> on_closed);
  ~ManagedSandbox();

  const std::string& id() const { return id_; }
  const policy::SpawnPlan& plan() const { return *plan_; }
  bool named() const { return !plan_->sandbox.empty(); }
  bool kept() const { return on_closed_ != nullptr; }
  absl::Time start_time() const { return start_time_; }
  const std::string& brought() const { return brought_; }  // As its first command's.
  State state() const;
  std::optional<Ending> ending() const;

  // For the first command, once. It takes the place of the sandbox with the id `replaces`, if any.
  absl::Status Open(Backend& backend, const ServeNested& serve_nested, const WaitContext& wait,
                    const std::string& replaces, const std::string& why);

  // Whether a command is running, or may have left a process. It can take seconds.
  bool HasProcesses() const;

  // For later ones. False if it is ending, or has been retired.
  bool Enter(const SandboxRequest& request);
  // Waits for Open(), and gives its result.
  absl::Status AwaitOpen(const WaitContext& wait);

  // Only for a command that has entered, after it has opened.
  Runtime& runtime() const { return *runtime_; }
  // Null unless the profile has a proxy or ports.
  Network* network() const { return network_.get(); }

  // For secrets that have `as_file`. Earlier commands see the new content too.
  absl::Status PutSecretFiles(const audit::Recorded& proof, const policy::Variables& files) const;

  // Brings its covers up to date, at any time after it has opened. Unimplemented if they are fixed,
  // and out of date.
  absl::Status Cover(const policy::SpawnPlan& plan, const SharedCovers& covers);
  bool Has(const policy::SpawnPlan& plan, const SharedCovers& covers) const;
  // False if Cover() is known to fail for these.
  bool MayCover(const policy::SpawnPlan& plan, const SharedCovers& covers) const;
  // Blanks the secrets of all its commands.
  std::string Blank(const std::string& text) const { return secrets_->Blank(text); }
  // For one that is kept, or has sockets.
  const Event& ended() const { return ended_.value(); }

  // The spawn's worker has ended. Unless the sandbox is kept, this waits for its gates' last
  // refusals and for the spawns that it asked for.
  void Silence(const std::string& spawn_id);
  // The spawn has no job left.
  void Leave(const std::string& spawn_id);

  // It takes no more commands, and ends when those in it have.
  void Retire(const std::string& why);
  // Sends SIGTERM to everything in it. It does not block.
  void Terminate();
  // Kills everything in it. It does not block.
  void End(Ending why, const std::string& message = "");
  // For one that is kept.
  void AwaitEnd();

  // Held while a command is judged for it, so that no other enters meanwhile. It guards no data.
  std::mutex admitting;

 private:
  absl::StatusOr<std::unique_ptr<Runtime>> OpenRuntime(Backend& backend, const WaitContext& wait);
  absl::Status StartServing(std::unique_ptr<Runtime> runtime, const ServeNested& serve_nested);
  void Serve();
  bool Step();
  void Close();
  void Deny(const v1::Denied& denied, const AuditLog::Details& details);
  void Tell(const v1::SpawnEvent& event);
  void Note(const SandboxRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndLocked(Ending why, const std::string& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  AuditLog& audit_;
  const std::function<void(const ManagedSandbox&)> on_closed_;
  const std::string id_;
  const std::shared_ptr<const policy::SpawnPlan> plan_;
  const std::string brought_;
  const absl::Time start_time_ = absl::Now();

  // It has only the hashes of its commands' secrets, unless its gates will need to blank them.
  const std::shared_ptr<Redactor> secrets_;
  const std::unique_ptr<Network> network_;
  std::unique_ptr<Runtime> prepared_;  // Until Open().
  std::shared_ptr<Runtime> runtime_;
  UniqueFd secret_files_;
  const SharedCovers first_covers_;

  // The thread's own.
  GateContext context_;
  size_t audited_denials_ = 0;
  std::optional<SandboxSockets> sockets_;
  std::optional<Event> ended_;  // Set if it has a thread.
  std::thread thread_;

  mutable Mutex mutex_;
  CondVar changed_;
  std::optional<absl::Status> opened_ ABSL_GUARDED_BY(mutex_);
  size_t users_ ABSL_GUARDED_BY(mutex_) = 0;
  // Those whose workers are running, by spawn id.
  std::map<std::string, decltype(SandboxRequest::on_event)> listening_ ABSL_GUARDED_BY(mutex_);

  std::shared_ptr<const Redactor> callers_secrets_ ABSL_GUARDED_BY(mutex_);
  SpawnRecord latest_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> offered_ ABSL_GUARDED_BY(mutex_);
  SharedCovers covers_ ABSL_GUARDED_BY(mutex_);
  std::vector<policy::Mount> plans_covers_ ABSL_GUARDED_BY(mutex_) = policy::CoversOf(*plan_);
  bool fixed_ ABSL_GUARDED_BY(mutex_) = false;  // It has turned out to take no new cover.
  std::map<std::string, std::shared_ptr<const void>> locks_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const policy::ProtectedPaths> protected_paths_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_use_ ABSL_GUARDED_BY(mutex_);
  absl::Time idle_since_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::string> retired_ ABSL_GUARDED_BY(mutex_);
  std::optional<Ending> ending_ ABSL_GUARDED_BY(mutex_);
  std::string message_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace spawnd::broker
