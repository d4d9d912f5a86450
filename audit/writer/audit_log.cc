#include "audit/writer/audit_log.h"

#include <atomic>
#include <nlohmann/json.hpp>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "audit/writer/chain.h"
#include "audit/writer/store.h"
#include "base/daemon/proto_time.h"
#include "base/digest/digest.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/keys/key.h"
#include "policy/plan/backends/backend.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::audit {
namespace {

using Json = nlohmann::ordered_json;

// A refused caller's own words are cut to this.
constexpr size_t kMaxClaimBytes = 256;

// A spawn's record may be this long without counting against its caller's budget.
constexpr size_t kFreeSpawnBytes = 16 << 10;
constexpr size_t kMaxLabelBytes = 64;

Json Shortened(const policy::Strings& argv) {
  Json kept = Json::array();
  size_t room = kFreeSpawnBytes / 8;
  for (auto next = argv.begin(); next != argv.end() && room > 0; ++next) {
    kept.push_back(ToUtf8(next->substr(0, room)));
    room -= std::min(room, next->size() + 1);
  }
  return kept;
}

uid_t CallerOf(const SpawnRecord& spawn) { return spawn.plan->access.caller.uid; }

void AddBackend(const policy::Access& access, Json& record) {
  record["backend"] = policy::BackendOf(access.profile).name;
  record["target"] = policy::BackendTarget(access);
}

void AddReason(const absl::Status& why, Json& record) {
  record["reason"] = policy::TrueReason(why);
  record["message"] = ToUtf8(why.message());
}

// ASCII only, so that nothing in a record can act on a reviewer's terminal.
std::string DumpAscii(const Json& record) {
  return record.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

// As the policy names them, and then where their links lead.
Json Paths(const policy::Strings& named, const policy::Strings& real = {}) {
  Json paths = Json::array();
  for (const std::string& path : named) paths.push_back(ToUtf8(path));
  for (const std::string& path : real) {
    if (!absl::c_linear_search(named, path)) paths.push_back(ToUtf8(path));
  }
  return paths;
}

Json DescribeSecret(const policy::SpawnPlan& plan, const std::string& name) {
  const policy::Profile& profile = plan.access.profile;
  Json entry = {{"name", name}, {"id", policy::SecretId(profile, name)}};
  const auto secret = profile.secrets.find(name);
  if (secret == profile.secrets.end()) {
    entry["files"] = Paths(profile.env.files, plan.sources.env_files);
    return entry;
  }
  entry["source"] = policy::SourceOf(secret->second);
  const auto real = plan.sources.secret_files.find(name);
  if (!secret->second.file.empty() && real != plan.sources.secret_files.end()) {
    entry["files"] = Paths({secret->second.file}, {real->second});
  }
  if (!secret->second.hosts.empty()) entry["placeholder"] = true;
  return entry;
}

// The keys that a spawn can use without holding them.
void AddKeys(const policy::SpawnPlan& plan, Json& record) {
  const policy::Profile& profile = plan.access.profile;
  const policy::SshAgent& agent = profile.ssh_agent;
  if (agent.mode == policy::SshAgent::Mode::kForward) record["ssh_agent"]["mode"] = "forward";
  if (agent.mode == policy::SshAgent::Mode::kFilter) {
    Json keys = agent.fingerprints;
    for (const std::string& key : plan.agent.keys) keys.push_back(SshFingerprint(key));
    record["ssh_agent"] = {{"mode", "filter"}, {"keys", keys}, {"files", Paths(agent.key_files)}};
  }
  if (policy::BackendOf(profile).logs_in) {
    policy::Strings named;
    if (!profile.backend.identity.empty()) named.push_back(profile.backend.identity);
    record["login"] = {{"id", "ssh:" + policy::BackendTarget(plan.access)},
                       {"files", Paths(named, plan.target.identities)}};
  }
}

void AddRestriction(const policy::Restriction& only, Json& record) {
  if (only.read_only) record["restrict"]["read_only"] = true;
  if (only.hosts && only.hosts->empty()) record["restrict"]["no_network"] = true;
  if (only.no_agent) record["restrict"]["no_agent"] = true;
  for (const policy::HostRule& host : only.hosts.value_or(std::vector<policy::HostRule>()))
    record["restrict"]["only_hosts"].push_back(host.ToString());
  if (only.secrets) record["restrict"]["only_secrets"] = *only.secrets;
}

// What a record that no request caused starts from.
Json OwnFields(const policy::BrokerConfig& config) {
  return {{"host", config.hostname},
          {"event", ""},
          {"caller", {{"uid", config.owner.uid}, {"user", config.owner.name}}},
          {"profile", ""}};
}

}  // namespace

AuditLog::AuditLog(const policy::BrokerConfig& config, const Retention& retention)
    : config_(config),
      store_(std::make_unique<AuditStore>(JoinPath(config.state_dir, "audit"), retention,
                                          DumpAscii(OwnFields(config)),
                                          config.system ? AuditStore::kNobody : config.owner.uid)) {
}

AuditLog::~AuditLog() = default;

std::shared_ptr<const PolicyVersion> AuditLog::VersionOf(const policy::Policy& policy,
                                                         const policy::BrokerConfig& config,
                                                         absl::Time load_time) {
  auto version = std::make_shared<PolicyVersion>();
  static std::atomic<uint64_t> loads = 0;
  version->number = ++loads;
  version->hash = policy.hash;
  Json record = OwnFields(config);
  record["event"] = "policy";
  record["policy"] = policy.hash;
  record["load_time"] = TimeText(load_time);
  record["system"] = config.system;
  record["guards_projects"] = true;
  record["home"] = ToUtf8(config.owner.home);
  record["files"] = Json::array();
  for (const policy::SourceFile& file : policy.files) {
    record["files"].push_back(ToUtf8(file.path));
    version->texts.push_back(file.blanked);
  }
  version->fields = DumpAscii(record);
  return version;
}

absl::Status AuditLog::StartUpkeep() { return store_->StartUpkeep(); }

bool AuditLog::IsStrained() { return store_->IsStrained(); }

void AuditLog::Loaded(const PolicyVersion& policy) {
  store_->Write("", &policy, AuditStore::kNobody).IgnoreError();
}

absl::Status AuditLog::Pace(const policy::Caller& caller, const WaitContext& wait) {
  ASSIGN_OR_RETURN(const absl::Duration delay, store_->Delay(caller.uid));
  return delay == absl::ZeroDuration() ? absl::OkStatus() : wait.Poll({}, delay);
}

absl::StatusOr<Recorded> AuditLog::Spawn(const SpawnRecord& spawn) {
  const policy::SpawnPlan& plan = *spawn.plan;
  Json record = Begin("spawn", spawn);
  AddBackend(plan.access, record);
  record["uid"] = plan.access.worker.uid;
  for (const std::string& argument : spawn.argv) record["argv"].push_back(ToUtf8(argument));
  record["cwd"] = ToUtf8(spawn.cwd);
  record["workspace"] = ToUtf8(spawn.workspace);
  for (const auto& [path, read_only] : spawn.added) {
    record["add_dirs"].push_back({{"path", ToUtf8(path)}, {"read_only", read_only}});
  }
  record["secrets"] = Json::array();
  for (const std::string& name : spawn.secret_names) {
    record["secrets"].push_back(DescribeSecret(plan, name));
  }
  AddKeys(plan, record);
  AddRestriction(spawn.restriction, record);
  for (const policy::Publication& port : spawn.published) {
    record["published"].push_back({{"host_port", port.host_port}, {"port", port.port}});
  }
  if (!spawn.approval.empty()) record["approval"] = spawn.approval;
  RETURN_IF_ERROR(store_->Write(WithLabels(record, spawn), spawn.policy.get(), CallerOf(spawn)));
  return Recorded();
}

std::string AuditLog::WithLabels(Json& record, const SpawnRecord& spawn) {
  record["labels"] = spawn.labels;
  std::string line = DumpAscii(record);
  // Or a few hundred long commands could fill the disk, or push all else out of the log.
  if (line.size() > kFreeSpawnBytes &&
      !store_->Affords(CallerOf(spawn), UserName(spawn.plan->access.caller), line.size(),
                       "spawn:argv")) {
    if (record.contains("argv")) record["argv"] = Shortened(spawn.argv);
    for (auto& value : record["labels"])
      value = ToUtf8(value.get<std::string>().substr(0, kMaxLabelBytes));
    record["shortened"] = true;
    line = DumpAscii(record);
  }
  return line;
}

absl::Status AuditLog::Signature(const SpawnRecord& spawn, const Details& details) {
  Json record = Begin("signature", spawn);
  for (const auto& [name, value] : details) record.emplace(name, ToUtf8(value));
  return store_->Write(DumpAscii(record), spawn.policy.get(), CallerOf(spawn));
}

absl::Status AuditLog::Carried(const SpawnRecord& spawn, const Traffic& traffic) {
  Json record = Begin(traffic.name.empty() ? "connect" : "use", spawn);
  record.update({{"remote_host", traffic.host},
                 {"remote_port", traffic.port},
                 {"count", traffic.count},
                 {"since", TimeText(traffic.since)}});
  if (traffic.name.empty()) {
    record.update({{"bytes_sent", traffic.bytes_sent}, {"bytes_received", traffic.bytes_received}});
  } else {
    record.update({{"secret", traffic.id},
                   {"name", traffic.name},
                   {"source", traffic.source},
                   {"method", traffic.method},
                   {"path", traffic.path}});
  }
  if (traffic.status != 0) record["status"] = traffic.status;
  if (!traffic.refs.empty()) record["refs"] = traffic.refs;
  if (traffic.first) {
    record["first"] = true;
    return store_->Write(DumpAscii(record), spawn.policy.get(), CallerOf(spawn));
  }
  store_->Note(DumpAscii(record), spawn.policy.get(), CallerOf(spawn));
  return absl::OkStatus();
}

absl::Status AuditLog::Change(const char* event, const PolicyVersion* policy,
                              const policy::Caller& caller, const std::string& profile,
                              const Details& details) {
  Json record = Begin(event, policy, caller, UserName(caller), profile);
  for (const auto& [name, value] : details) record.emplace(name, ToUtf8(value));
  return store_->Write(DumpAscii(record), policy, caller.uid);
}

absl::Status AuditLog::Approval(const SpawnRecord& asker, const v1::Approval& approval,
                                const policy::Caller* approver) {
  const std::string& outcome = approval.outcome();
  Json record = Begin(outcome.empty() ? "question" : "answer", asker);
  record.update(
      {{"id", approval.id()}, {"kind", approval.kind()}, {"argv", Shortened(asker.argv)}});
  record.update({{"cwd", approval.cwd()}, {"workspace", approval.workspace()}});
  if (approval.kind() == "spawn") {
    record.erase("spawn_id");
  } else {
    record.update({{"remote_host", approval.host()}, {"remote_port", approval.port()}});
  }
  if (const std::string& name = approval.secret(); !name.empty()) {
    const policy::Profile& profile = asker.plan->access.profile;
    record.update({{"secret", policy::SecretId(profile, name)},
                   {"name", name},
                   {"source", policy::SourceOf(profile.secrets.at(name))},
                   {"method", approval.method()},
                   {"path", approval.path().substr(0, approval.path().find('?'))}});
  }
  for (const v1::Approval::Ref& ref : approval.refs()) {
    record["refs"].push_back(ref.name());
    record["updates"].push_back(
        {{"ref", ref.name()}, {"old", ref.old_id()}, {"new", ref.new_id()}});
  }
  if (!outcome.empty()) record["outcome"] = outcome;
  if (outcome == "approved") record["keep"] = approval.keep();
  if (approver != nullptr)
    record["approver"] = {{"uid", approver->uid}, {"user", UserName(*approver)}};
  if (outcome.empty() || outcome == "approved")
    return store_->Write(DumpAscii(record), asker.policy.get(), CallerOf(asker));
  store_->Note(DumpAscii(record), asker.policy.get(), CallerOf(asker));
  return absl::OkStatus();
}

absl::Status AuditLog::SandboxStart(const SpawnRecord& first, const std::string& replaces,
                                    const std::string& why) {
  Json record = Begin("sandbox_start", first);
  record.erase("spawn_id");
  AddBackend(first.plan->access, record);
  record["workspace"] = ToUtf8(first.workspace);
  if (!replaces.empty()) {
    record["replaces"] = replaces;
    record["message"] = ToUtf8(why);
  }
  return store_->Write(DumpAscii(record), first.policy.get(), CallerOf(first));
}

void AuditLog::SandboxEnd(const SpawnRecord& spawn, const char* cause, const std::string& message) {
  Json record = Begin("sandbox_end", spawn);
  record.erase("spawn_id");
  record["cause"] = cause;
  record["message"] = ToUtf8(message);
  store_->Note(DumpAscii(record), spawn.policy.get(), CallerOf(spawn));
}

void AuditLog::Refusal(const PolicyVersion* policy, const policy::Caller& caller,
                       const std::string& profile, const std::string& program,
                       const absl::Status& why) {
  Json record =
      Begin("refusal", policy, caller, UserName(caller), ToUtf8(profile.substr(0, kMaxClaimBytes)));
  // No secret has been read, so none could be blanked in the other arguments.
  record["program"] = ToUtf8(program.substr(0, kMaxClaimBytes));
  AddReason(why, record);
  NoteIfAffordable(record, policy);
}

void AuditLog::Denied(const SpawnRecord& spawn, const v1::Denied& denied, const Details& details) {
  Json record = Begin("denied", spawn);
  record["capability"] = denied.capability();
  record["reason"] = denied.reason();
  record["message"] = denied.message();
  if (denied.quiet()) record["quiet"] = true;
  for (const auto& [name, value] : details) record.emplace(name, ToUtf8(value));
  NoteIfAffordable(record, spawn.policy.get());
}

void AuditLog::Notice(const SpawnRecord& spawn, const v1::Notice& notice) {
  Json record = Begin("notice", spawn);
  record["reason"] = notice.reason();
  record["message"] = notice.message();
  if (!notice.path().empty()) record["path"] = notice.path();
  if (!notice.id().empty()) record["id"] = notice.id();
  NoteIfAffordable(record, spawn.policy.get());
}

void AuditLog::Exit(const SpawnRecord& spawn, const v1::Exited& exited, size_t denials) {
  Json record = Begin("exit", spawn);
  record["cause"] =
      absl::AsciiStrToLower(absl::StripPrefix(v1::Exited::Cause_Name(exited.cause()), "CAUSE_"));
  if (exited.has_signal()) {
    record["signal"] = exited.signal();
  } else {
    record["exit_code"] = exited.exit_code();
  }
  const v1::Usage& usage = exited.usage();
  record["wall_ms"] = absl::ToInt64Milliseconds(FromProto(usage.wall_time()));
  record["cpu_ms"] =
      absl::ToInt64Milliseconds(FromProto(usage.user_time()) + FromProto(usage.system_time()));
  record["peak_memory_bytes"] = usage.peak_memory_bytes();
  record["memory_limit_kills"] = usage.memory_limit_kills();
  record["process_limit_hits"] = usage.process_limit_hits();
  record["denials"] = denials;
  store_->Note(WithLabels(record, spawn), spawn.policy.get(), CallerOf(spawn));
}

void AuditLog::Reload(const PolicyVersion* policy, const absl::Status& outcome,
                      const v1::ReloadResponse& response) {
  Json record = Begin("reload", policy, {.uid = config_.owner.uid}, config_.owner.name, "");
  record["loaded"] = outcome.ok();
  if (!outcome.ok()) AddReason(outcome, record);
  record["stopped"] = Json::array();
  for (const v1::RevokedSpawn& spawn : response.stopped()) {
    record["stopped"].push_back({{"spawn_id", spawn.spawn_id()}, {"message", spawn.message()}});
  }
  if (!outcome.ok()) return NoteIfAffordable(record, policy);
  store_->Note(DumpAscii(record), policy, AuditStore::kNobody);
}

void AuditLog::FailedStart(const SpawnRecord& spawn, const absl::Status& why) {
  Json record = Begin("exit", spawn);
  record["cause"] = "failed";
  AddReason(why, record);
  store_->Note(WithLabels(record, spawn), spawn.policy.get(), CallerOf(spawn));
}

Json AuditLog::Begin(const char* event, const PolicyVersion* policy, const policy::Caller& caller,
                     const std::string& user, const std::string& profile) const {
  constexpr size_t kMostFields = 24;
  Json record = Json::object();
  // Growing would copy every field.
  record.get_ref<Json::object_t&>().reserve(kMostFields);
  record["host"] = config_.hostname;
  record["event"] = event;
  Json& who = record["caller"];
  who["uid"] = caller.uid;
  who["user"] = user;
  if (caller.parent != nullptr) who["parent"] = caller.parent_id;
  if (caller.escaped) who["sandboxed"] = true;
  record["profile"] = profile;
  if (policy != nullptr) record["policy"] = policy->hash;
  return record;
}

Json AuditLog::Begin(const char* event, const SpawnRecord& spawn) {
  const policy::Access& access = spawn.plan->access;
  const std::string user =
      access.requester.uid == access.caller.uid ? access.requester.name : UserName(access.caller);
  Json record = Begin(event, spawn.policy.get(), access.caller, user, access.profile.name);
  record["spawn_id"] = spawn.id;
  if (!spawn.sandbox_id.empty()) {
    record["sandbox"] = spawn.plan->sandbox;
    record["sandbox_id"] = spawn.sandbox_id;
  }
  return record;
}

void AuditLog::NoteIfAffordable(const Json& record, const PolicyVersion* policy) {
  const Json& caller = record["caller"];
  store_->NoteIfAffordable(
      DumpAscii(record), policy, caller["uid"].get<uid_t>(), caller["user"].get<std::string>(),
      absl::StrCat(record.value("event", ""), ":", record.value("reason", "")));
}

// Remembered, so that a flood of refusals does not become one of look-ups.
std::string AuditLog::UserName(const policy::Caller& caller) {
  constexpr size_t kMaxNames = 1024;
  MutexLock lock(mutex_);
  if (const auto known = user_names_.find(caller.uid); known != user_names_.end())
    return known->second;
  lock.Unlock();
  const std::string name = LookUpAccount(caller.uid, caller.gid).name;
  lock.Lock();
  if (user_names_.size() >= kMaxNames) user_names_.clear();
  return user_names_[caller.uid] = name;
}

}  // namespace spawnd::audit
