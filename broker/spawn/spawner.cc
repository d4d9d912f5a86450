#include "broker/spawn/spawner.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/daemon/thread.h"
#include "base/digest/digest.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/secrets/redactor.h"
#include "broker/secrets/sources.h"
#include "broker/spawn/describe.h"
#include "broker/spawn/request.h"
#include "broker/spawn/start_timer.h"
#include "policy/model/backends.h"
#include "policy/model/credentials.h"
#include "policy/model/routes.h"
#include "policy/plan/narrow/restriction.h"
#include "proto/checks.h"

namespace spawnd::broker {
namespace {

// Ending a sandbox and making the next keep two processors busy. The caller's answer goes first.
constexpr absl::Duration kHeadStart = absl::Milliseconds(1);
// For one spawn, while the files that it mounts keep changing.
constexpr int kMaxPlans = 32;

// Adds the program and the fix to the sandbox's bare word that execve failed.
absl::Status ExplainStartFailure(const absl::Status& failure, const SpawnRecord& record) {
  const std::string why = ReasonOf(failure);
  const bool missing = why == reason::kCommandNotFound.name;
  if (!missing && why != reason::kCommandNotExecutable.name) return failure;

  return Refuse(missing ? reason::kCommandNotFound : reason::kCommandNotExecutable, "profile ",
                Quoted(record.plan->access.profile.name), " cannot run ",
                Quoted(record.plan->argv[0]), ": ", failure.message(), ". ",
                missing ? policy::BackendOf(record.plan->access.profile).not_found_hint
                        : "Check that it is a program and has execute permission.");
}

// That of `policy verify`, which leaves nothing in a project. A caller that is no worker is taken
// at its word, since it could as well share the project.
bool IsProbe(const policy::SpawnPlan& plan) {
  const auto label = plan.labels.find("spawnctl");
  return label != plan.labels.end() && label->second == "policy verify" && plan.sandbox.empty() &&
         plan.access.caller.parent == nullptr;
}

v1::Notice LeftoversNotice() {
  v1::Notice notice;
  notice.set_reason("LEFTOVER_ENDED");
  notice.set_message(
      "the command left processes running, and they were ended with it. To keep them, run it "
      "with --sandbox NAME.");
  return notice;
}

// One call, through its five steps. Nothing of the caller's runs before the last, so only the first
// four can refuse it for a reason of the policy's or the broker's.
class Spawn {
 public:
  Spawn(const Spawner& parts, std::shared_ptr<SpawnCall> call)
      : call_(std::move(call)), parts_(parts) {}

  // Counts it against its caller's limit, before there is a thread: a flood must not make threads.
  absl::Status Admit() {
    ASSIGN_OR_RETURN(loaded_, parts_.policies.For(caller_));
    record_->policy = loaded_->version();
    RETURN_IF_ERROR(policy::CheckCaller(loaded_->policy(), caller_, parts_.config));
    if (call_->peer.control_only) {
      return Refuse(reason::kCallerNotAllowed,
                    "a private broker's control socket starts no spawn. Use `spawnctl run`.");
    }
    if (call_->cancelled.fd() < 0) {
      return Refuse(reason::kLimitExceeded,
                    "the broker has too many open files. Wait for spawns to end.");
    }
    limit_ = policy::SpawnLimit(loaded_->policy(), caller_);
    ASSIGN_OR_RETURN(place_, parts_.registry.Admit(caller_.uid, limit_));
    return absl::OkStatus();
  }

  // The other steps.
  void Proceed() {
    const absl::StatusOr<audit::Recorded> recorded = [this]() -> absl::StatusOr<audit::Recorded> {
      const auto get_ready = [this] {
        const absl::Status decided = UnlessUnwanted(Decide());
        return decided.ok() ? UnlessUnwanted(Acquire()) : decided;
      };
      RETURN_IF_ERROR(WithinStartTimeout(*call_, get_ready));
      return Record();
    }();
    if (IsOvertaken(recorded.status()) || ReasonOf(recorded.status()) == kAskAgain.name)
      return StartAgain();
    if (!recorded.ok()) return Decline(recorded.status());
    if (const absl::Status started = Run(*recorded); !started.ok()) {
      parts_.audit.FailedStart(*record_, Blank(started));
      return Finish(started);
    }
    // The broker keeps no secret of a running worker's, unless its sandbox's gates need it.
    secrets_.reset();
    callers_secrets_.reset();
    WipeVariables(*call_->request.mutable_command());
    call_->request = {};
    const absl::StatusOr<v1::Exited> outcome = Supervise();
    if (supervisor_->ended_leftovers()) Notify(LeftoversNotice());
    use_->sandbox().Silence(record_->id);
    EndGuard();
    parts_.audit.Exit(*record_, supervisor_->exited(), denials_);
    // Until then it counts as running, or a helper that reads nothing could use up descriptors.
    call_->AwaitDelivery({{&parts_.stopping}});
    Finish(outcome);
    TidyUp();
  }

  void Decline(const absl::Status& refusal) {
    const absl::Status why = parts_.policies.Advise(refusal);
    parts_.audit.Refusal(record_->policy.get(), caller_, Blank(call_->request.command().profile()),
                         ShownProgram(), Blank(why));
    Finish(why);
  }

 private:
  // Makes the plan and the environment.
  absl::Status Decide() {
    RETURN_IF_ERROR(parts_.audit.Pace(caller_, wait_));
    RETURN_IF_ERROR(CheckKnownFields(call_->request));
    ASSIGN_OR_RETURN(command_, ParseCommand(call_->request.command()));
    ASSIGN_OR_RETURN(policy::Access access,
                     policy::Authorize(loaded_->policy(), caller_, command_.request.profile,
                                       parts_.config, LookUpAccount));
    LearnBrought(access.profile);
    RETURN_IF_ERROR(loaded_->CheckCeiling(access));
    ASSIGN_OR_RETURN(command_.restriction,
                     policy::Restrict(loaded_->policy(), command_.restriction, access));
    RETURN_IF_ERROR(place_->Claim(access.profile));
    RETURN_IF_ERROR(AsRefusal(parts_.homes.Enter(access, *locks_)));
    ASSIGN_OR_RETURN(Planner::Decision decision, Plan(access));
    ASSIGN_OR_RETURN(const Secret brought, policy::BroughtValues(access, command_.offered));
    brought_ = Sha256(brought.Reveal());
    return Adopt(std::move(decision));
  }

  // Early, so that a refusal or a question is blanked too. It includes those that narrowing drops.
  void LearnBrought(const policy::Profile& profile) {
    policy::Environment brought;
    for (const auto& [name, value] : command_.offered) {
      if (policy::IsBrought(profile, name))
        brought.variables[brought.secret_names.emplace_back(name)] =
            Secret(absl::StripAsciiWhitespace(value.Reveal()));
    }
    if (!brought.variables.empty()) secrets_ = std::make_shared<Redactor>(brought, secrets_);
    callers_secrets_ = secrets_;
  }

  // A command that starts anywhere in its named sandbox or that one's workspace, and names no other
  // workspace, has that one.
  absl::StatusOr<Planner::Decision> Plan(const policy::Access& access) const {
    ASSIGN_OR_RETURN(Planner::Decision own, loaded_->planner().Plan(access, command_.request));
    const std::shared_ptr<ManagedSandbox> sandbox = parts_.sandboxes.Find(*own.plan);
    const std::string top = sandbox == nullptr ? "" : sandbox->plan().workspace.path();
    const std::string found = own.plan->workspace.path();
    const bool within = found.empty()
                            ? !command_.request.cwd.empty() && !command_.request.no_workspace
                            : IsWithin(own.plan->cwd, top);
    if (top.empty() || top == found || !command_.request.workspace.empty() || !within) return own;
    policy::Request request = command_.request;
    request.workspace = top;
    absl::StatusOr<Planner::Decision> kept = loaded_->planner().Plan(access, request);
    // With no workspace of its own, `own` would replace the sandbox for nothing.
    return kept.ok() || found.empty() ? kept : own;
  }

  absl::Status Adopt(Planner::Decision decision) {
    decision_ = std::move(decision);
    record_->plan = decision_.plan;
    for (const policy::Mount& mount : plan().mounts) {
      const auto inside = [&](const std::string& path) { return IsWithin(path, mount.source); };
      if (mount.writable && mount.kind == policy::Mount::Kind::kBind &&
          std::ranges::any_of(parts_.config.programs, inside)) {
        parts_.registry.programs_exposed = true;
      }
    }
    record_->detached = call_->request.command().detach();
    RETURN_IF_ERROR(call_->CheckDeliverable());
    if (plan().access.profile.ask) RETURN_IF_ERROR(GetApproval());
    // It looks at the workspace while the secrets are read.
    guard_ = parts_.guards.Begin(plan());
    worker_spec_ = command_.stdio;
    worker_spec_.mutable_argv()->Add(plan().argv.begin(), plan().argv.end());
    worker_spec_.set_cwd(plan().cwd);
    RETURN_IF_ERROR(BuildEnvironment());
    RETURN_IF_ERROR(
        AsRefusal(parts_.projects.Enter(loaded_->policy(), plan(), environment_, *locks_, entry_)));
    return AsRefusal(parts_.homes.RemoveOldCopies(plan()));
  }

  // For each plan, and before any source is read. A spawn that has waited starts again, so what
  // runs was decided after the answer, and takes the approval only if it is still what was shown.
  absl::Status GetApproval() {
    ASSIGN_OR_RETURN(const Question question,
                     QuestionAbout(*call_, *record_, command_.offered, callers_secrets_));
    if (question.bound == approved_) return absl::OkStatus();
    auto changed = std::make_shared<Event>();
    ASSIGN_OR_RETURN(const v1::Approval state, parts_.approvals.Ask(question, changed));
    if (state.outcome().empty()) {
      loaded_.reset();  // No old policy, with its cache, may last as long as the wait.
      return AwaitAnswer(*call_, state, std::move(changed), parts_.approvals, wait_);
    }
    approved_ = question.bound;
    record_->approval = state.id();
    return absl::OkStatus();
  }

  absl::Status BuildEnvironment() {
    if (!sources_) {
      ASSIGN_OR_RETURN(sources_,
                       ReadSources(plan(), parts_.config.system, loaded_->secret_cache(), wait_));
    }
    sources_->broker = &parts_.environment;
    sources_->offered = &command_.offered;
    ASSIGN_OR_RETURN(environment_,
                     policy::BuildEnvironment(plan().access.profile, plan().base_env, *sources_));
    secrets_ = std::make_shared<Redactor>(environment_, secrets_);
    if (callers_secrets_ != call_->peer.secrets) {
      // A sandbox learns only the innermost values.
      const auto all = std::make_shared<Redactor>(secrets_);
      for (const auto& known : {callers_secrets_, secrets_}) all->Learn(*known);
      secrets_ = all;
    }
    // After that, so that what was read is still blanked.
    RETURN_IF_ERROR(policy::Withhold(command_.restriction, plan(), environment_));
    record_->cwd = Blank(plan().cwd);
    record_->workspace = Blank(plan().workspace.path());
    record_->added = plan().workspace.added;
    for (policy::AddedDirectory& added : record_->added) added.path = Blank(added.path);
    record_->secret_names = environment_.secret_names;
    if (auto& hosts = (record_->restriction = plan().access.restriction).hosts)
      for (policy::HostRule& one : *hosts) one.host = policy::BlankTokens(Blank(one.host));
    record_->argv.clear();
    for (const std::string& argument : plan().argv) record_->argv.push_back(Blank(argument));
    record_->argv = policy::BlankCommand(record_->argv);
    for (const auto& [key, value] : plan().labels) {
      record_->labels[ToUtf8(policy::BlankTokens(Blank(key)))] =
          ToUtf8(policy::BlankLabel(key, Blank(value)));
    }
    return absl::OkStatus();
  }

  // Gets a confined process that has no secret yet, and room to deliver its descriptors.
  absl::Status Acquire() {
    absl::Status entered = EnterSandbox();
    for (int plans = 1; !entered.ok() && plans < kMaxPlans && wait_.Check().ok(); ++plans) {
      // A file may have changed since the plan was made, or a sandbox with fixed covers lack one.
      absl::StatusOr<Planner::Decision> again = Plan(plan().access);
      const bool moved = again.ok() && again->plan->mounts != plan().mounts;
      if (!moved && !(again.ok() && absl::IsUnimplemented(entered) && use_ != nullptr)) break;
      use_.reset();
      again->plan = std::make_shared<policy::SpawnPlan>(policy::NoteRestless(plan(), *again->plan));
      RETURN_IF_ERROR(Adopt(*again));
      entered = EnterSandbox();
    }
    RETURN_IF_ERROR(entered);
    // No secret, and no old policy with its cache, may last as long as a worker does.
    sources_.reset();
    command_ = {};
    approved_ = {};
    loaded_.reset();
    if (Network* network = use_->sandbox().network()) {
      RETURN_IF_ERROR(network->Guard(plan().access.profile, environment_));
    } else if (policy::HasPlaceholders(plan().access.profile) || !plan().publish.empty()) {
      return Refuse(reason::kCannotEnforce,
                    "the sandbox has no proxy. Set network.mode = \"proxy\".");
    }
    RETURN_IF_ERROR(call_->Reserve(wait_));
    if (call_->request.command().has_start_timeout()) RETURN_IF_ERROR(use_->Confirm(worker_spec_));
    return CheckNotRevoked();
  }

  absl::Status EnterSandbox() {
    if (guard_ != nullptr) RETURN_IF_ERROR(guard_->AwaitAnswer(wait_));
    covers_ = guard_ != nullptr ? guard_->covers() : nullptr;
    const std::unique_ptr<PreparedSandbox> prepared =
        plan().publish.empty() ? parts_.pool.Take(decision_.remembered, covers_) : nullptr;
    record_->id = prepared != nullptr ? prepared->id() : RandomHex(8);
    // A slow host or engine must not hold up the caller's other spawns.
    std::unique_lock turn(call_->launching, std::defer_lock);
    if (policy::BackendOf(plan().access.profile).uses_launcher && plan().sandbox.empty() &&
        prepared == nullptr) {
      turn.lock();
    }
    RETURN_IF_ERROR(wait_.Check());
    SandboxRequest request = {
        .record = *record_,
        .protected_paths = decision_.protected_paths,
        .secrets = secrets_,
        .callers_secrets = call_->peer.secrets,
        .on_event = std::bind_front(&Spawn::Tell, this),
        .prepared = prepared != nullptr ? prepared->TakeRuntime() : nullptr,
        .locks = locks_,
        .lock_names = locks_->names(),
        .covers = covers_,
        .command = call_->request.command(),
        .check_holdings =
            [this](const auto& held) { return parts_.policies.CheckHoldsNoMore(held); },
        .replaced_because = call_->replaced_because,
        .brought = brought_};
    ASSIGN_OR_RETURN(use_, parts_.sandboxes.Acquire(request, limit_, wait_));
    const bool is_new = prepared == nullptr && (use_->created || plan().sandbox.empty());
    if (!plan().sandbox.empty()) record_->sandbox_id = use_->sandbox().id();
    RETURN_IF_ERROR(Cover(is_new));
    return use_->NewJob(plan(), wait_);
  }

  GuardSession::Cover Coverer() const {
    return std::bind_front(&ManagedSandbox::Cover, &use_->sandbox(), std::cref(plan()));
  }

  // The guard's answer already vouches for the covers that a sandbox had before it.
  absl::Status Cover(bool is_new) {
    if (!is_new && use_->sandbox().Has(plan(), covers_)) return absl::OkStatus();
    RETURN_IF_ERROR(use_->sandbox().Cover(plan(), covers_));
    if (guard_ == nullptr) return absl::OkStatus();
    absl::Status confirmed = guard_->Confirm(Coverer(), wait_);
    covers_ = guard_->covers();
    return confirmed;
  }

  absl::StatusOr<audit::Recorded> Record() {
    // It opens its streams while the record is written.
    use_->Announce(worker_spec_);
    record_->start_time = absl::Now();
    if (plan().publish.empty()) return parts_.audit.Spawn(*record_);
    // A named sandbox keeps its ports, so none is opened without a record.
    absl::StatusOr<audit::Recorded> recorded;
    RETURN_IF_ERROR(use_->sandbox().network()->Publish(plan().publish,
                                                       [&](std::vector<policy::Publication> ports) {
                                                         record_->published = std::move(ports);
                                                         recorded = parts_.audit.Spawn(*record_);
                                                         return recorded.status();
                                                       }));
    return recorded;
  }

  // Starts the worker, and hands it to the caller.
  absl::Status Run(const audit::Recorded& recorded) {
    RETURN_IF_ERROR(use_->sandbox().PutSecretFiles(recorded, environment_.files));
    const auto managed =
        policy::ExactNames(plan().base_env.at("SPAWND_MANAGED"), environment_.variables);
    absl::StatusOr<SandboxUse::Running> running =
        use_->Run(recorded, worker_spec_, std::exchange(environment_, {}).ToBlock());
    // Any other failure may have come after execve.
    const std::string why = ReasonOf(running.status());
    const bool ran = why != reason::kCommandNotFound.name && why != reason::kLimitExceeded.name &&
                     why != reason::kCommandNotExecutable.name;
    if (ran && !IsProbe(plan())) parts_.projects.Settle(caller_.uid, entry_, true).IgnoreError();
    if (!running.ok()) return ExplainStartFailure(running.status(), *record_);
    record_->pid = running->worker.pid;
    supervisor_.emplace(*record_, use_->sandbox(), running->job, *call_, parts_.stopping);
    place_->Publish({record_, call_->peer.secrets}, *supervisor_);
    // It has run, so its caller is told of an exit and not of a refusal.
    if (!CheckNotRevoked(/*running=*/true).ok()) supervisor_->Revoke();
    const absl::Status delivered = call_->Start(StartedEvent(managed), std::move(running->worker));
    if (delivered.ok()) return absl::OkStatus();
    running->job.Kill();
    running->job.Wait().IgnoreError();
    return Refuse(
        reason::kCancelled,
        "the command started, and was killed because its descriptors could not be delivered (",
        delivered.message(), "). Keep the channel open.");
  }

  v1::Started StartedEvent(const std::set<std::string>& managed) const {
    v1::Started started;
    started.mutable_managed()->Add(managed.begin(), managed.end());
    started.set_spawn_id(record_->id);
    started.set_profile(plan().access.profile.name);
    *started.mutable_backend() = DescribeBackend(plan().access);
    started.set_workspace(ToUtf8(plan().workspace.path()));
    started.set_cwd(ToUtf8(plan().cwd));
    started.set_pid(record_->pid);
    if (DescribeRestriction(plan().access.restriction, started))
      started.mutable_secrets()->Add(record_->secret_names.begin(), record_->secret_names.end());
    DescribePorts(record_->published, *started.mutable_published());
    if (!plan().sandbox.empty()) {
      v1::SandboxUse& use = *started.mutable_sandbox();
      use.set_name(plan().sandbox);
      use.set_sandbox_id(record_->sandbox_id);
      use.set_created(use_->created);
      use.set_replaced_because(ToUtf8(call_->replaced_because));
    }
    return started;
  }

  absl::StatusOr<v1::Exited> Supervise() {
    if (guard_ == nullptr) return supervisor_->Run();
    DeliverNotices();
    return supervisor_->Run(Supervisor::Side{
        guard_->fd(), [this] {
          const absl::Status status = guard_->Work(Coverer());
          DeliverNotices();
          // Nothing may go on unwatched.
          if (!status.ok())
            use_->sandbox().End(Ending::kLost, Blank(std::string(status.message())));
          return status;
        }});
  }

  // The last check, before the caller hears of the exit.
  void EndGuard() {
    if (guard_ == nullptr) return;
    ManagedSandbox& sandbox = use_->sandbox();
    const bool lingers = sandbox.named() && supervisor_->left_processes() && !sandbox.ending() &&
                         !parts_.guards.Watches(*guard_, sandbox);
    const absl::Status checked = guard_->End(lingers);
    DeliverNotices();
    covers_ = guard_->covers();
    if (!checked.ok()) {
      v1::Notice notice;
      notice.set_reason(std::string(reason::kGuardFailed.name));
      notice.set_message(
          absl::StrCat(checked.message(), " Run no git there until a spawn succeeds."));
      Notify(notice);
      sandbox.End(Ending::kLost);
    }
    if (lingers) parts_.guards.Linger(std::move(guard_), sandbox.shared_from_this());
    guard_.reset();
  }

  void DeliverNotices() {
    guard_->Deliver([this](v1::Notice notice, bool logged) { Notify(std::move(notice), !logged); });
  }

  void Tell(const v1::SpawnEvent& event) {
    if (event.has_denied()) ++denials_;
    call_->Tell(event);
  }

  // A worker may have put a secret in a name.
  void Notify(v1::Notice notice, bool audited = true) {
    notice.set_message(ToUtf8(Blank(notice.message())));
    notice.set_path(ToUtf8(Blank(notice.path())));
    if (audited) parts_.audit.Notice(*record_, notice);
    call_->Notify(notice);
  }

  // By a reload that stops nothing, so that its caller expects no refusal from it.
  bool IsOvertaken(const absl::Status& status) const {
    return ReasonOf(status) == reason::kRevoked.name &&
           parts_.registry.revocations == revocations_ &&
           parts_.policies.Current()->version() != record_->policy;
  }

  void StartAgain() {
    Release();
    use_.reset();
    guard_.reset();
    parts_.Start(call_);
  }

  void Release() {
    place_.reset();
    parts_.projects.Settle(caller_.uid, entry_, /*wrote=*/false).IgnoreError();
    locks_.reset();
    if (use_ != nullptr) use_->sandbox().Silence(record_->id);
  }

  void Finish(const absl::StatusOr<v1::Exited>& outcome) {
    // First, so that a caller who has seen the end can use the place again.
    Release();
    call_->Finish(outcome);
  }

  // Ends the sandbox, and gets ready for the next command.
  void TidyUp() {
    ManagedSandbox& sandbox = use_->sandbox();
    if (!sandbox.kept()) absl::SleepFor(kHeadStart);
    supervisor_.reset();
    use_->EndJob();
    if (sandbox.kept() && !sandbox.ending()) sandbox.runtime().Prepare();
    use_.reset();
    if (!parts_.stopping.raised() && plan().publish.empty())
      parts_.pool.Refill(decision_.remembered, covers_);
  }

  // For a reload that came before this spawn was listed. One that stops none still lets no worker
  // start with what could not be taken back.
  absl::Status CheckNotRevoked(bool running = false) const {
    const PolicyStore& policies = parts_.policies;
    const bool stops = parts_.registry.revocations != revocations_;
    if (!stops && (running || policies.Current()->version() == record_->policy))
      return absl::OkStatus();
    const absl::Status granted =
        stops ? policies.CheckStillGranted(*record_) : policies.CheckHoldsNoMore(*record_);
    return WithMessage(granted, absl::StrCat("the policy changed while the spawn was starting: ",
                                             granted.message(), ". Try again."));
  }

  // A step that was interrupted fails in words of its own, which would hide the cause.
  absl::Status UnlessUnwanted(const absl::Status& outcome) const {
    if (parts_.stopping.raised())
      return Refuse(reason::kShuttingDown, "the broker is stopping. Try again.");
    RETURN_IF_ERROR(wait_.Check());
    return outcome;
  }

  const policy::SpawnPlan& plan() const { return *record_->plan; }

  std::string Program() const {
    const v1::Command& command = call_->request.command();
    const auto& argv = command.argv().empty() ? command.raw().argv() : command.argv();
    return argv.empty() ? "" : argv[0];
  }

  std::string ShownProgram() const {
    return policy::BlankTokens(Blank(Program()).substr(0, PATH_MAX));
  }

  std::string Blank(const std::string& text) const {
    return secrets_ == nullptr && use_ != nullptr ? use_->sandbox().Blank(text)
                                                  : broker::Blank(secrets_, text);
  }

  absl::Status Blank(const absl::Status& status) const {
    // The message may quote the program, which by a slip may be a whole command line.
    return WithMessage(status,
                       Blank(absl::StrReplaceAll(status.message(),
                                                 {{Quoted(Program()), Quoted(ShownProgram())}})));
  }

  // First, so that it goes last: the caller's session lasts until its calls are gone.
  const std::shared_ptr<SpawnCall> call_;
  const Spawner& parts_;
  const policy::Caller& caller_ = call_->peer.caller;
  const WaitContext wait_ = {{&call_->cancelled, &parts_.stopping}};
  // Read before the policy, so that no reload can fall between the two unseen.
  const unsigned revocations_ = parts_.registry.revocations;
  // Other threads read it once it is published, so it no longer changes then.
  const std::shared_ptr<SpawnRecord> record_ = std::make_shared<SpawnRecord>();
  std::shared_ptr<const LoadedPolicy> loaded_;
  size_t limit_ = 0;
  ParsedCommand command_;
  std::string approved_;  // What its approval is bound to.
  std::string brought_;   // As in SandboxRequest.
  std::optional<policy::EnvironmentSources> sources_;
  Planner::Decision decision_;
  sandbox::WorkerSpec worker_spec_;
  policy::Environment environment_;
  std::shared_ptr<const Redactor> secrets_ = call_->peer.secrets;
  std::shared_ptr<const Redactor> callers_secrets_;  // Those of them that the caller knows.
  std::atomic<size_t> denials_ = 0;
  std::shared_ptr<InUse> locks_ = std::make_shared<InUse>(parts_.config, caller_.uid);
  Projects::Entry entry_;
  // Before the sandbox, so that it outlasts the worker.
  std::unique_ptr<GuardSession> guard_;
  SharedCovers covers_;

  std::unique_ptr<SandboxUse> use_;
  std::optional<Supervisor> supervisor_;
  std::unique_ptr<Registry::Place> place_;
};

}  // namespace

void Spawner::Start(std::shared_ptr<SpawnCall> call) const {
  const auto spawn = std::make_shared<Spawn>(*this, std::move(call));
  absl::Status started = spawn->Admit();
  if (started.ok()) started = RunOnSpareThread([spawn] { spawn->Proceed(); });
  if (!started.ok()) spawn->Decline(started);
}

}  // namespace spawnd::broker
