#include "broker/audit.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "broker/log.h"
#include "broker/proto_time.h"
#include "policy/plan/backend.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
// A refused caller's own words are cut to this.
constexpr size_t kMaxClaimBytes = 256;

void AddBackend(const policy::Access& access, Json& record) {
  record["backend"] = policy::BackendType(access.profile);
  record["target"] = policy::BackendTarget(access);
}

void AddReason(const absl::Status& why, Json& record) {
  record["reason"] = policy::TrueReason(why);
  record["message"] = ToUtf8(why.message());
}

// A full disk or a crash can leave half a line, which must not swallow the next record.
bool EndsMidLine(int fd) {
  struct stat info;
  char last = '\n';
  return fstat(fd, &info) == 0 && info.st_size > 0 && pread(fd, &last, 1, info.st_size - 1) == 1 &&
         last != '\n';
}

}  // namespace

AuditLog::AuditLog(const policy::BrokerFacts& facts)
    : directory_(JoinPath(facts.state_dir, "audit")), hostname_(facts.hostname) {}

absl::Status AuditLog::Spawn(const SpawnRecord& spawn) {
  const policy::SpawnPlan& plan = *spawn.plan;
  Json record = Begin("spawn", spawn);
  AddBackend(plan.access, record);
  record["uid"] = plan.access.worker.uid;
  for (const std::string& argument : spawn.argv) record["argv"].push_back(ToUtf8(argument));
  record["cwd"] = ToUtf8(spawn.cwd);
  record["workspace"] = ToUtf8(spawn.workspace);
  record["secrets"] = Json::array();
  for (const std::string& name : spawn.secret_names) {
    record["secrets"].push_back(
        {{"name", name}, {"id", policy::SecretId(plan.access.profile, name)}});
    const auto secret = plan.access.profile.secrets.find(name);
    if (secret != plan.access.profile.secrets.end() && !secret->second.hosts.empty()) {
      record["secrets"].back()["placeholder"] = true;
    }
  }
  for (const policy::Publication& port : spawn.published) {
    record["published"].push_back({{"host_port", port.host_port}, {"port", port.port}});
  }
  record["labels"] = spawn.labels;
  return Append(record);
}

absl::Status AuditLog::Signature(const SpawnRecord& spawn, const Details& details) {
  Json record = Begin("signature", spawn);
  for (const auto& [name, value] : details) record.emplace(name, ToUtf8(value));
  return Append(record);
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
  return Append(record);
}

void AuditLog::SandboxEnd(const SpawnRecord& spawn, const char* cause, const std::string& message) {
  Json record = Begin("sandbox_end", spawn);
  record.erase("spawn_id");
  record["cause"] = cause;
  record["message"] = ToUtf8(message);
  Append(record).IgnoreError();
}

void AuditLog::Refusal(const policy::Caller& caller, const std::string& profile,
                       const std::string& program, const absl::Status& why) {
  Json record = Begin("refusal", caller, ToUtf8(profile.substr(0, kMaxClaimBytes)));
  // No secret has been read, so none could be blanked in the other arguments.
  record["program"] = ToUtf8(program.substr(0, kMaxClaimBytes));
  AddReason(why, record);
  Append(record).IgnoreError();
}

void AuditLog::Denied(const SpawnRecord& spawn, const v1::Denied& denied, const Details& details) {
  Json record = Begin("denied", spawn);
  record["capability"] = denied.capability();
  record["reason"] = denied.reason();
  record["message"] = denied.message();
  for (const auto& [name, value] : details) record.emplace(name, ToUtf8(value));
  Append(record).IgnoreError();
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
  Append(record).IgnoreError();
}

void AuditLog::Reload(const policy::Caller& caller, const absl::Status& outcome,
                      const v1::ReloadResponse& response) {
  Json record = Begin("reload", caller, "");
  record["loaded"] = outcome.ok();
  if (!outcome.ok()) AddReason(outcome, record);
  record["stopped"] = Json::array();
  for (const v1::RevokedSpawn& spawn : response.stopped()) {
    record["stopped"].push_back({{"spawn_id", spawn.spawn_id()}, {"message", spawn.message()}});
  }
  Append(record).IgnoreError();
}

void AuditLog::FailedStart(const SpawnRecord& spawn, const absl::Status& why) {
  Json record = Begin("exit", spawn);
  record["cause"] = "failed";
  AddReason(why, record);
  Append(record).IgnoreError();
}

Json AuditLog::Begin(const char* event, const policy::Caller& caller,
                     const std::string& profile) const {
  Json who = {{"uid", caller.uid}};
  if (caller.parent != nullptr) who["parent"] = caller.parent_id;
  if (caller.escaped) who["sandboxed"] = true;
  return {{"v", kFormatVersion},
          {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone())},
          {"host", hostname_},
          {"event", event},
          {"caller", who},
          {"profile", profile}};
}

Json AuditLog::Begin(const char* event, const SpawnRecord& spawn) const {
  const policy::Access& access = spawn.plan->access;
  Json record = Begin(event, access.caller, access.profile.name);
  record["spawn_id"] = spawn.id;
  if (!spawn.sandbox_id.empty()) {
    record["sandbox"] = spawn.plan->sandbox;
    record["sandbox_id"] = spawn.sandbox_id;
  }
  return record;
}

absl::Status AuditLog::Append(const Json& record) {
  // ASCII only, so that nothing in a record can act on a reviewer's terminal.
  absl::Status written =
      AppendLine(record.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
  if (written.ok()) return written;
  absl::Status failure =
      Refuse(reason::kAuditFailed, "cannot write the audit log in ", directory_, " (",
             written.message(), "). Free some space there, or correct its permissions.");
  Log(Level::kWarning, failure.message());
  return failure;
}

absl::Status AuditLog::AppendLine(std::string line) {
  // Opened each time, so that a log that has been moved away is begun again.
  const std::string path =
      JoinPath(directory_, absl::FormatTime("%Y-%m-%d.jsonl", absl::Now(), absl::UTCTimeZone()));
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(MakeDirectories(directory_, 0700));
  const UniqueFd file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  RETURN_IF_ERROR(Check(file.get(), "cannot open ", path));
  if (EndsMidLine(file.get())) line.insert(0, "\n");
  line += '\n';
  return WriteAll(file.get(), line);
}

}  // namespace spawnd::broker
