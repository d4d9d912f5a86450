#include "broker/spawn/spawn.h"

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/daemon/thread.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/exec_relay.h"
#include "broker/secrets/redactor.h"
#include "broker/secrets/sources.h"
#include "broker/spawn/describe.h"
#include "broker/spawn/reload.h"
#include "broker/spawn/request.h"
#include "broker/spawn/supervisor.h"
#include "policy/model/credentials.h"
#include "policy/model/routes.h"
#include "spawnd/v1/channel.pb.h"

namespace spawnd::broker {
namespace {

// Ending a sandbox and making the next keep two processors busy. The caller's answer goes first.
constexpr absl::Duration kHeadStart = absl::Milliseconds(1);

// Adds the program and the fix to the sandbox's bare word that execve failed.
absl::Status ExplainStartFailure(const absl::Status& failure, const SpawnRecord& record) {
  const std::string why = ReasonOf(failure);
  const bool missing = why == reason::kCommandNotFound.name;
  if (!missing && why != reason::kCommandNotExecutable.name) return failure;
  const bool local = record.plan->access.profile.backend.type == policy::Backend::Type::kLocal;
  return Refuse(missing ? reason::kCommandNotFound : reason::kCommandNotExecutable, "profile ",
                Quoted(record.plan->access.profile.name), " cannot run ",
                Quoted(record.plan->argv[0]), ": ", failure.message(), ". ",
                !missing ? "Check that it is a program and has execute permission."
                : local  ? "If it is installed outside /usr, grant it with env.path or "
                           "filesystem.read."
                         : "Install it there, or give its directory in the PATH of env.set.");
}

absl::Status WithMessage(const absl::Status& status, const std::string& message) {
  absl::Status result(status.code(), message);
  status.ForEachPayload(
      [&](absl::string_view key, const absl::Cord& value) { result.SetPayload(key, value); });
  return result;
}

// A script loses only the words that look like tokens, or one of them would hide all that it does.
policy::Strings BlankTokens(const policy::Strings& argv) {
  policy::Strings blanked;
  bool is_value = false;
  for (const std::string& text : argv) {
    blanked.push_back(is_value ? policy::kBlank : policy::BlankTokens(text));
    is_value =
        text.starts_with("--") && !absl::StrContains(text, '=') && policy::IsCredentialName(text);
  }
  return blanked;
}

// Passes a spawn's Denied events on, but not before its Started.
class Denials {
 public:
  explicit Denials(SpawnCall& call) : call_(call) {}

  void Add(const v1::Denied& denied) {
    constexpr size_t kMaxHeld = 64;
    v1::SpawnEvent event;
    *event.mutable_denied() = denied;
    const std::lock_guard lock(mutex_);
    ++count_;
    if (started_) return call_.Send(event);
    if (held_.size() < kMaxHeld) held_.push_back(std::move(event));
  }

  void Start() {
    const std::lock_guard lock(mutex_);
    started_ = true;
    for (const v1::SpawnEvent& event : std::exchange(held_, {})) call_.Send(event);
  }

  size_t count() const { return count_; }

 private:
  SpawnCall& call_;
  std::mutex mutex_;
  std::vector<v1::SpawnEvent> held_;
  bool started_ = false;
  std::atomic<size_t> count_ = 0;
};

class Spawn {
 public:
  Spawn(Broker& broker, Requester& requester, std::shared_ptr<SpawnCall> call)
      : call_(std::move(call)), broker_(broker), requester_(requester), caller_(requester.caller) {}

  // Before there is a thread, so that a flood cannot make threads.
  absl::Status Admit() {
    ASSIGN_OR_RETURN(loaded_, broker_.PolicyFor(caller_));
    record_.policy = loaded_->version();
    RETURN_IF_ERROR(policy::CheckCaller(loaded_->policy(), caller_, broker_.config));
    if (call_->cancelled().fd() < 0) {
      return Refuse(reason::kLimitExceeded,
                    "the broker has too many open files. Wait for spawns to end.");
    }
    limit_ = policy::SpawnLimit(loaded_->policy(), caller_);
    ASSIGN_OR_RETURN(ticket_, broker_.registry.Admit(caller_.uid, limit_));
    return absl::OkStatus();
  }

  void Run() {
    if (const absl::Status granted = Prepare(); !granted.ok()) return Decline(granted);
    if (const absl::Status started = Start(); !started.ok()) {
      job_->Kill();
      job_->Wait().IgnoreError();
      broker_.audit.FailedStart(record_, Blank(started));
      return Finish(started);
    }
    secrets_.reset();
    v1::SpawnEvent event;
    *event.mutable_exited() = supervisor_->Run();
    lease_->managed->Silence(*tenant_);
    broker_.audit.Exit(record_, event.exited(), denials_.count());
    const absl::Status relayed = relay_ ? FinishRelay() : absl::OkStatus();
    // First, so that a caller who has seen the exit can use the place again.
    ticket_.reset();
    if (relayed.ok()) call_->Send(event);
    Finish(relayed);
    TidyUp();
  }

  void Decline(const absl::Status& why) {
    const v1::Command& command = call_->request().command();
    broker_.audit.Refusal(record_.policy.get(), caller_, Blank(command.profile()), ShownProgram(),
                          Blank(why));
    Finish(why);
  }

 private:
  std::string Blank(const std::string& text) const { return broker::Blank(secrets_, text); }

  std::string Program() const {
    const v1::Command& command = call_->request().command();
    const auto& argv = command.argv().empty() ? command.raw().argv() : command.argv();
    return argv.empty() ? "" : argv[0];
  }

  std::string ShownProgram() const {
    return policy::BlankTokens(Blank(Program()).substr(0, PATH_MAX));
  }

  absl::Status Blank(const absl::Status& status) const {
    // The message may quote the program, which by a slip may be a whole command line.
    return WithMessage(status,
                       Blank(absl::StrReplaceAll(status.message(),
                                                 {{Quoted(Program()), Quoted(ShownProgram())}})));
  }

  // Ends the sandbox, and gets ready for the next command.
  void TidyUp() {
    const bool kept = lease_ != nullptr && lease_->managed->kept();
    if (!kept) absl::SleepFor(kHeadStart);
    supervisor_.reset();
    job_.reset();
    if (kept && !lease_->managed->ending()) lease_->managed->runtime().Prepare();
    lease_.reset();
    if (!broker_.stopping.raised() && record_.plan->publish.empty())
      broker_.pool.Refill(remembered_);
  }

  // A slow reader keeps its place among the caller's spawns, but not its sandbox.
  absl::Status FinishRelay() {
    relay_->WorkerEnded();
    ticket_->Withdraw();
    supervisor_.reset();
    job_.reset();
    lease_.reset();
    return relay_->Finish();
  }

  void Finish(const absl::Status& status) {
    ticket_.reset();
    if (lease_ != nullptr) lease_->managed->Silence(*tenant_);
    call_->Finish(status);
  }

  // Everything that can refuse the request. Nothing of the caller's has run when it returns.
  absl::Status Prepare() {
    RETURN_IF_ERROR(CheckKnownFields(call_->request()));
    ASSIGN_OR_RETURN(ParsedCommand command, ParseCommand(call_->request().command()));
    RETURN_IF_ERROR(Decide(command.request));
    if (call_->stream() == nullptr) {
      RETURN_IF_ERROR(requester_.channels.Check(call_->request().channel_id()));
    } else if (command.request.extra_fds) {
      return Refuse(reason::kInvalidRequest, "Exec carries no extra_fds. Use Spawn.");
    }
    const absl::Status built = BuildEnvironment(command.offered);
    RETURN_IF_ERROR(CheckStillWanted());
    RETURN_IF_ERROR(built);
    const absl::Status launched = Launch();
    RETURN_IF_ERROR(CheckStillWanted());
    RETURN_IF_ERROR(launched);
    RETURN_IF_ERROR(CheckNotRevoked());

    worker_spec_ = std::move(command.stdio);
    worker_spec_.mutable_argv()->Add(record_.plan->argv.begin(), record_.plan->argv.end());
    worker_spec_.set_cwd(record_.plan->cwd);
    job_->Announce(worker_spec_);
    return Record();
  }

  absl::Status Decide(const policy::Request& request) {
    ASSIGN_OR_RETURN(const policy::Access access,
                     policy::Authorize(loaded_->policy(), caller_, request.profile, broker_.config,
                                       LookUpAccount));
    RETURN_IF_ERROR(ticket_->Claim(access.profile));
    ASSIGN_OR_RETURN(Planner::Decision decision, loaded_->planner().Plan(access, request));
    protected_paths_ = std::move(decision.protected_paths);
    remembered_ = std::move(decision.remembered);
    record_.callers_secrets = requester_.secrets;
    record_.plan = std::move(decision.plan);
    return absl::OkStatus();
  }

  absl::Status BuildEnvironment(const policy::Variables& offered) {
    const policy::SpawnPlan& plan = *record_.plan;
    ASSIGN_OR_RETURN(policy::EnvironmentSources sources,
                     ReadSources(plan, broker_.config.system, loaded_->secret_cache(), wait_));
    // An old policy and its cache must not last as long as a worker does.
    loaded_.reset();
    sources.broker = &broker_.environment;
    sources.offered = &offered;
    ASSIGN_OR_RETURN(environment_,
                     policy::BuildEnvironment(plan.access.profile, plan.base_env, sources));

    secrets_ = std::make_shared<Redactor>(environment_, secrets_);
    record_.cwd = Blank(plan.cwd);
    record_.workspace = Blank(plan.workspace.path());
    record_.secret_names = environment_.secret_names;
    for (const std::string& argument : plan.argv) record_.argv.push_back(Blank(argument));
    record_.argv = BlankTokens(record_.argv);
    for (const auto& [key, value] : plan.labels) {
      record_.labels[ToUtf8(Blank(key))] = ToUtf8(policy::BlankTokens(Blank(value)));
    }
    return absl::OkStatus();
  }

  absl::Status Launch() {
    const policy::SpawnPlan& plan = *record_.plan;
    const std::unique_ptr<PreparedSandbox> prepared =
        plan.publish.empty() ? broker_.pool.Take(remembered_) : nullptr;
    record_.id = prepared != nullptr ? prepared->id() : RandomHex(8);
    // A slow host or engine must not hold up the caller's other spawns.
    std::unique_lock turn(requester_.launching, std::defer_lock);
    if (plan.access.profile.backend.type == policy::Backend::Type::kLocal && plan.sandbox.empty() &&
        prepared == nullptr) {
      turn.lock();
    }
    RETURN_IF_ERROR(CheckStillWanted());
    tenant_.emplace(Tenant{record_, std::move(protected_paths_), secrets_,
                           std::bind_front(&Denials::Add, &denials_),
                           prepared != nullptr ? prepared->TakeRuntime() : nullptr});
    ASSIGN_OR_RETURN(lease_, broker_.sandboxes.Acquire(*tenant_, limit_, wait_));
    if (!plan.sandbox.empty()) record_.sandbox_id = lease_->managed->id();
    ASSIGN_OR_RETURN(job_, lease_->managed->runtime().NewJob(plan, wait_));
    return JoinNetwork(lease_->managed->network());
  }

  absl::Status JoinNetwork(Network* network) {
    const policy::SpawnPlan& plan = *record_.plan;
    if (network == nullptr) {
      if (!policy::HasPlaceholders(plan.access.profile) && plan.publish.empty())
        return absl::OkStatus();
      return Refuse(reason::kCannotEnforce,
                    "the sandbox has no proxy. Set network.mode = \"proxy\".");
    }
    return network->Guard(environment_);
  }

  // A named sandbox keeps its ports, so none is opened without a record.
  absl::Status Record() {
    record_.start_time = absl::Now();
    if (record_.plan->publish.empty()) return broker_.audit.Spawn(record_);
    return lease_->managed->network()->Publish(record_.plan->publish,
                                               [this](std::vector<policy::Publication> ports) {
                                                 record_.published = std::move(ports);
                                                 return broker_.audit.Spawn(record_);
                                               });
  }

  // For a reload that stopped revoked spawns before this one was listed.
  absl::Status CheckNotRevoked() const {
    if (broker_.revocations == revocations_) return absl::OkStatus();
    const absl::Status granted = CheckStillGranted(broker_, record_);
    return WithMessage(granted, absl::StrCat("the policy changed while the spawn was starting: ",
                                             granted.message(), ". Try again."));
  }

  absl::Status CheckStillWanted() const {
    if (broker_.stopping.raised()) {
      return Refuse(reason::kShuttingDown, "the broker is stopping. Try again.");
    }
    if (call_->cancelled().raised()) return Refuse(reason::kCancelled, "the call was cancelled");
    return absl::OkStatus();
  }

  absl::Status Start() {
    absl::StatusOr<sandbox::Worker> worker =
        job_->Run(worker_spec_, std::exchange(environment_, {}).ToBlock());
    if (!worker.ok()) return ExplainStartFailure(worker.status(), record_);
    record_.pid = worker->pid;
    supervisor_.emplace(broker_, record_, *lease_->managed, *job_, call_->cancelled());
    ticket_->Publish(record_, *supervisor_);
    if (absl::Status granted = CheckNotRevoked(); !granted.ok()) {
      supervisor_->Revoke();
      return granted;
    }
    if (call_->stream() == nullptr) {
      RETURN_IF_ERROR(SendDescriptors(*std::move(worker)));
    } else {
      const bool typed = worker_spec_.input() == sandbox::WorkerSpec::TERMINAL;
      relay_.emplace(*call_, *job_, *std::move(worker), typed, broker_.stopping);
    }

    const policy::SpawnPlan& plan = *record_.plan;
    v1::SpawnEvent event;
    v1::Started& started = *event.mutable_started();
    started.set_spawn_id(record_.id);
    started.set_profile(plan.access.profile.name);
    *started.mutable_backend() = DescribeBackend(plan.access);
    started.set_workspace(ToUtf8(plan.workspace.path()));
    started.set_cwd(ToUtf8(plan.cwd));
    started.set_pid(record_.pid);
    DescribePorts(record_.published, *started.mutable_published());
    if (!plan.sandbox.empty()) {
      v1::SandboxUse& use = *started.mutable_sandbox();
      use.set_name(plan.sandbox);
      use.set_sandbox_id(record_.sandbox_id);
      use.set_created(lease_->created);
      use.set_replaced_because(ToUtf8(lease_->replaced_because));
    }
    call_->Send(event);
    denials_.Start();
    return relay_ ? relay_->Start() : absl::OkStatus();
  }

  // Takes the worker's ends, so that the broker keeps no copy.
  absl::Status SendDescriptors(sandbox::Worker&& taken) {
    const sandbox::Worker worker = std::move(taken);
    v1::ChannelMessage message;
    message.mutable_descriptors()->set_spawn_id(record_.id);
    std::vector<int> fds;
    const auto add = [&](v1::Descriptor::Role role, const UniqueFd& fd, int number = 0) {
      if (!fd.valid()) return;
      v1::Descriptor& descriptor = *message.mutable_descriptors()->add_descriptors();
      descriptor.set_role(role);
      descriptor.set_worker_fd(number);
      fds.push_back(fd.get());
    };
    add(v1::Descriptor::ROLE_STDIN, worker.input);
    add(v1::Descriptor::ROLE_STDOUT, worker.output);
    add(v1::Descriptor::ROLE_STDERR, worker.error);
    add(v1::Descriptor::ROLE_TERMINAL, worker.terminal);
    for (const auto& [number, fd] : worker.extra) add(v1::Descriptor::ROLE_EXTRA, fd, number);
    add(v1::Descriptor::ROLE_PIDFD, worker.pidfd);
    return requester_.channels.Send(call_->request().channel_id(), message, fds,
                                    call_->cancelled());
  }

  // First, so that it goes last: the session lasts until its calls are gone.
  const std::shared_ptr<SpawnCall> call_;
  Broker& broker_;
  Requester& requester_;
  const policy::Caller& caller_;
  // Read before the policy, so that no reload can fall between the two unseen.
  const unsigned revocations_ = broker_.revocations;
  std::shared_ptr<const LoadedPolicy> loaded_;
  std::shared_ptr<const Redactor> secrets_ = requester_.secrets;
  std::shared_ptr<const policy::ProtectedPaths> protected_paths_;
  Pool::Plan remembered_;
  SpawnRecord record_;
  sandbox::WorkerSpec worker_spec_;
  policy::Environment environment_;
  size_t limit_ = 0;
  const WaitContext wait_ = {{&call_->cancelled(), &broker_.stopping}};
  Denials denials_{*call_};
  std::optional<Tenant> tenant_;
  std::unique_ptr<Lease> lease_;
  std::unique_ptr<sandbox::Job> job_;
  std::optional<Supervisor> supervisor_;
  std::optional<ExecRelay> relay_;
  std::unique_ptr<Registry::Ticket> ticket_;
};

}  // namespace

void StartSpawn(Broker& broker, Requester& requester, std::shared_ptr<SpawnCall> call) {
  const auto spawn = std::make_shared<Spawn>(broker, requester, std::move(call));
  if (const absl::Status admitted = spawn->Admit(); !admitted.ok()) return spawn->Decline(admitted);
  const absl::Status running = RunOnSpareThread([spawn] { spawn->Run(); });
  if (!running.ok()) spawn->Decline(running);
}

}  // namespace spawnd::broker
