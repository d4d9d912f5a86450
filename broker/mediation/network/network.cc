#include "broker/mediation/network/network.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include <cstring>

#include "absl/algorithm/container.h"
#include "base/files.h"
#include "base/placeholder.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/mediation/network/settings.h"
#include "broker/mediation/network/tcp.h"
#include "helpers/proxy/proxy.pb.h"
#include "policy/model/keys/key.h"
#include "policy/model/routes.h"
#include "policy/plan/clients/java_store.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxPublished = 64;

bool IsAuthorities(const policy::Mount& mount) { return mount.target == kAuthorities; }

// Or a value could add a header, or a request, of its own.
bool FitsInHeader(absl::string_view value) {
  return absl::c_none_of(value,
                         [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; });
}

void Wipe(std::string& text) { explicit_bzero(text.data(), text.size()); }

bool SameSource(const policy::SecretSource& a, const policy::SecretSource& b) {
  return a.kind == b.kind && a.file == b.file && a.credential == b.credential &&
         a.command == b.command && (a.command.empty() || a.directory == b.directory);
}

}  // namespace

Network::Network(std::shared_ptr<const policy::SpawnPlan> plan)
    : plan_(std::move(plan)), news_fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

absl::StatusOr<policy::SpawnPlan> Network::Start(const policy::BrokerConfig& config) {
  if (!news_fd_.valid()) {
    return Refuse(reason::kLimitExceeded,
                  "the broker has too many open files. Wait for spawns to end.");
  }
  policy::SpawnPlan plan = *plan_;
  const policy::Profile& profile = plan.access.profile;
  if (!policy::HasPlaceholders(profile)) return plan;
  if (absl::c_none_of(plan.mounts, IsAuthorities))
    return absl::InternalError("the plan trusts no authority");
  RETURN_IF_ERROR(ids_.Load(config, plan.access));
  ASSIGN_OR_RETURN(authority_, MakeAuthority(profile, nullptr));
  for (policy::Mount& file : plan.mounts) {
    if (!IsAuthorities(file) && file.source != kAuthorities) continue;
    file.content = file.target.ends_with("/cacerts")
                       ? policy::WithCertificates(file.content, authority_.certificate)
                       : authority_.certificate + file.content;
  }
  return plan;
}

absl::Status Network::Guard(const policy::Profile& profile, policy::Environment& environment) {
  for (const auto& [name, source] : profile.secrets) {
    if (source.token_url || !policy::IsPlaceholder(profile, name)) continue;
    Secret& value =
        (environment.files.contains(name) ? environment.files : environment.variables)[name];
    RETURN_IF_ERROR(Keep(name, source, value.Clone()));
    std::string id = ids_.Of(name, source);
    if (source.from_caller) id.replace(kSandboxIdDigits, id.npos, RandomHex(kSpawnIdBytes));
    if (!value.empty()) value = Secret(MakePlaceholder({value.Reveal().data(), value.size()}, id));
    if (source.kind == policy::SecretSource::Kind::kAws &&
        !policy::IsOverridden(profile, policy::kAwsKeyId))
      environment.variables[policy::kAwsKeyId] = Secret(MakeAwsKeyId(id));
  }
  return absl::OkStatus();
}

Secret Network::Value(const std::string& name, const policy::SecretSource& source) const {
  const MutexLock lock(mutex_);
  const auto found = placeholders_.find(name);
  const bool known = found != placeholders_.end() && SameSource(found->second.source, source);
  return known ? found->second.value.Clone() : Secret();
}

absl::Status Network::Keep(const std::string& name, const policy::SecretSource& source,
                           Secret value) {
  if (source.kind == policy::SecretSource::Kind::kVariable && !FitsInHeader(value.Reveal())) {
    return Refuse(reason::kSourceUnavailable, "profile ", Quoted(plan_->access.profile.name),
                  " cannot put secrets.", name,
                  " in a request's header: it has a line break or control character. Make its "
                  "source give one line.");
  }
  const MutexLock lock(mutex_);
  Placeholder& placeholder = placeholders_[name];
  if (placeholder.value == value && SameSource(placeholder.source, source)) return absl::OkStatus();
  placeholder.source = source;
  placeholder.value = std::move(value);
  news_.settings = true;
  eventfd_write(news_fd_.get(), 1);
  return absl::OkStatus();
}

absl::Status Network::Publish(
    std::vector<policy::Publication> wanted,
    absl::FunctionRef<absl::Status(std::vector<policy::Publication>)> approve) {
  const MutexLock turn(publishing_);
  MutexLock lock(mutex_);
  if (closed_) return Refuse(reason::kCancelled, "the sandbox has ended");
  // All or none.
  std::vector<policy::Publication> all = published_;
  lock.Unlock();
  std::vector<Listener> listeners;
  for (policy::Publication& one : wanted) {
    const auto same = absl::c_find_if(all, [&one](const policy::Publication& other) {
      return other.port == one.port && (one.host_port == 0 || one.host_port == other.host_port);
    });
    if (same != all.end()) {
      one = *same;
      continue;
    }
    if (all.size() >= kMaxPublished) {
      return Refuse(reason::kLimitExceeded, "a sandbox may publish ", kMaxPublished,
                    " ports. Stop it, or use those that it has.");
    }
    absl::StatusOr<std::vector<UniqueFd>> sockets = ListenOnHost(one.host_port);
    if (!sockets.ok()) {
      return Refuse(reason::kPortUnavailable, "cannot listen on the host's port ", one.host_port,
                    ": ", sockets.status().message(), ". Choose another, or 0 for a free one.");
    }
    for (UniqueFd& socket : *sockets) listeners.push_back({std::move(socket), one.port});
    all.push_back(one);
  }
  RETURN_IF_ERROR(approve(std::move(wanted)));
  lock.Lock();
  // Its command is recorded, and will find the sandbox gone.
  if (closed_) return absl::OkStatus();
  published_ = std::move(all);
  absl::c_move(listeners, std::back_inserter(news_.listeners));
  eventfd_write(news_fd_.get(), 1);
  return absl::OkStatus();
}

std::vector<policy::Publication> Network::published() const {
  const MutexLock lock(mutex_);
  return published_;
}

Network::News Network::TakeNews() {
  const MutexLock lock(mutex_);
  eventfd_t ignored = 0;
  eventfd_read(news_fd_.get(), &ignored);
  return std::exchange(news_, {});
}

absl::StatusOr<UniqueFd> Network::SettingsFile(const policy::SpawnPlan& rules) const {
  UniqueFd file(memfd_create("proxy", MFD_CLOEXEC));
  RETURN_IF_ERROR(Check(file.get(), "cannot make the proxy's settings"));
  proxy::Settings settings;
  const policy::Profile& profile = rules.access.profile;
  DescribeRoutes(profile, settings);
  for (const policy::SpawnPlan* plan : {plan_.get(), &rules}) {
    const auto trusted = absl::c_find_if(plan->mounts, IsAuthorities);
    if (trusted != plan->mounts.end()) settings.set_trusted(trusted->content);
  }
  if (authority_.parsed != nullptr && policy::HasPlaceholders(profile)) {
    ASSIGN_OR_RETURN(const Authority signer, MakeAuthority(profile, &authority_));
    settings.set_authority_certificate(signer.certificate);
    settings.set_authority_key(signer.key.Reveal().data(), signer.key.size());
  }
  for (const auto& [name, source] : profile.secrets) {
    const bool watched = source.withheld && !source.hosts.empty();
    if (authority_.parsed == nullptr || !(watched || policy::IsPlaceholder(profile, name)))
      continue;
    proxy::Settings::Placeholder& entry = *settings.add_placeholders();
    DescribeSecret(profile, name, entry);
    entry.set_id(ids_.Of(name, source));
    const Secret value = Value(name, source);
    entry.set_value(value.Reveal().data(), value.size());
  }
  std::string bytes = settings.SerializeAsString();
  const absl::Status written = WriteAll(file.get(), bytes);
  Wipe(bytes);
  Wipe(*settings.mutable_authority_key());
  for (auto& entry : *settings.mutable_placeholders()) Wipe(*entry.mutable_value());
  RETURN_IF_ERROR(written);
  RETURN_IF_ERROR(Check(lseek(file.get(), 0, SEEK_SET), "cannot make the proxy's settings"));
  return file;
}

void Network::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
  news_ = {};
  placeholders_.clear();
}

}  // namespace spawnd::broker
