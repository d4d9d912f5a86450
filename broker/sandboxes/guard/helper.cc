#include "broker/sandboxes/guard/helper.h"

#include <fcntl.h>
#include <sys/file.h>

#include <csignal>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/ipc/frame.h"
#include "base/ipc/socket.h"
#include "base/paths.h"
#include "base/text.h"
#include "broker/sandboxes/guard/settings.h"
#include "sandbox/host/sandbox.h"

namespace spawnd::broker {
namespace {

constexpr int kGuardControl = 3;
constexpr timeval kFramePatience = {.tv_sec = 10};

}  // namespace

absl::StatusOr<UniqueFd> WriteLocked(const std::string& path, const std::string& bytes) {
  RETURN_IF_ERROR(MakeDirectories(Dirname(path), 0700));
  const std::string draft = absl::StrCat(Dirname(path), "/.", RandomHex(8));
  ASSIGN_OR_RETURN(UniqueFd file, OpenNoLinks(AT_FDCWD, draft, O_WRONLY | O_CREAT | O_EXCL, 0600));
  absl::Status status = Check(flock(file.get(), LOCK_EX), "cannot lock ", draft);
  status.Update(WriteAll(file.get(), bytes));
  if (status.ok()) status = Check(rename(draft.c_str(), path.c_str()), "cannot create ", path);
  if (status.ok()) return file;
  unlink(draft.c_str());
  return absl::UnavailableError(
      absl::StrCat(path, ": ", status.message(), ". Free some space there"));
}

absl::StatusOr<UniqueFd> RunGitHelper(sandbox::Sandbox& sandbox, const char* job) {
  sandbox::WorkerSpec spec;
  for (const char* word : {kGuardProgram, job}) spec.add_argv(word);
  spec.set_cwd("/");
  spec.add_extra_fds(kGuardControl);
  ASSIGN_OR_RETURN(sandbox::Worker worker, sandbox.Run(spec, Secret()));
  return std::move(worker.extra[kGuardControl]);
}

std::string GuardSettingsPath(const policy::BrokerConfig& config, const std::string& name) {
  return absl::StrCat(config.state_dir, "/guard/settings/", name);
}

std::string PendingGuardsPath(const policy::BrokerConfig& config) {
  return JoinPath(config.state_dir, "guard/pending");
}

GuardHelper::GuardHelper(git::Settings settings, const policy::BrokerConfig& config,
                         LocalBackend& backend)
    : settings_(std::move(settings)), config_(config), backend_(backend) {}

GuardHelper::~GuardHelper() {
  const MutexLock lock(starting_);

  if (pending_.valid() && !unchecked) unlink(pending_path_.c_str());
}

absl::Status GuardHelper::Start() {
  // The person's own settings may hold a token, and a home that is set aside must not come back.
  git::Settings kept = settings_;
  kept.clear_globals();
  kept.clear_homes();
  const std::string bytes = kept.SerializeAsString();
  git::Settings sent = settings_;
  sent.set_name(Sha256Hex(bytes).substr(0, 32));
  // The person's editor needs some too.
  sent.set_most_watches(ReadNumber("/proc/sys/fs/inotify/max_user_watches").value_or(8192) / 4);
  ASSIGN_OR_RETURN(const policy::SpawnPlan plan, GuardSandbox(settings_, config_));
  if (!pending_.valid()) {
    const std::string path = GuardSettingsPath(config_, sent.name());
    if (access(path.c_str(), F_OK) != 0) RETURN_IF_ERROR(WriteLocked(path, bytes).status());
    pending_path_ = absl::StrCat(PendingGuardsPath(config_), "/", sent.name(), ".", RandomHex(8));
    ASSIGN_OR_RETURN(pending_, WriteLocked(pending_path_, ""));
  }
  control_.Reset();
  if (sandbox_ != nullptr) {
    // Its journal stays locked until it has gone.
    sandbox_->KillInit();
    sandbox_->Wait().IgnoreError();
  }
  ASSIGN_OR_RETURN(sandbox_, backend_.Launch(RandomHex(8), plan));
  ASSIGN_OR_RETURN(control_, RunGitHelper(*sandbox_, "guard"));
  setsockopt(control_.get(), SOL_SOCKET, SO_SNDTIMEO, &kFramePatience, sizeof(kFramePatience));
  return SendMessage(control_.get(), sent);
}

absl::StatusOr<UniqueFd> GuardHelper::Open(const git::Begin& begin) {
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  setsockopt(ends.first.get(), SOL_SOCKET, SO_RCVTIMEO, &kFramePatience, sizeof(kFramePatience));
  const MutexLock lock(starting_);
  if (!control_.valid() || !SendMessage(control_.get(), begin, {ends.second.get()}).ok()) {
    RETURN_IF_ERROR(Start());
    RETURN_IF_ERROR(SendMessage(control_.get(), begin, {ends.second.get()}));
  }
  return std::move(ends.first);
}

void GuardHelper::Resume() {
  sandbox::SignalRequest request;
  request.set_signal(SIGCONT);
  request.set_tree(true);
  const MutexLock lock(starting_);
  if (sandbox_ != nullptr) sandbox_->Signal(request).IgnoreError();
}

void GuardHelper::Kill() {
  const MutexLock lock(starting_);
  control_.Reset();
  if (sandbox_ != nullptr) sandbox_->KillInit();
}

SharedCovers GuardHelper::covers() const {
  const MutexLock lock(mutex_);
  return covers_;
}

absl::StatusOr<SharedCovers> GuardHelper::Adopt(const git::Update& update) {
  using enum policy::Mount::Kind;
  // In the order of git::Cover::Kind.
  constexpr policy::Mount::Kind kKinds[] = {kHide,     kReadOnly, kPin,
                                            kLinkOver, kBindOver, kBindOver};
  auto adopted = std::make_shared<GuardCovers>(GuardCovers{update.version()});
  for (const git::Cover& cover : update.covers()) {
    const std::string& path = cover.path();
    const auto holds = [&path](const git::Settings::Tree& tree) {
      return !tree.shallow() && path != tree.path() && IsWithin(path, tree.path());
    };
    const auto kind = static_cast<size_t>(cover.kind());
    if (kind >= std::size(kKinds) || NormalizePath(path) != path || absl::StrContains(path, '\0') ||
        absl::c_none_of(settings_.trees(), holds) ||
        cover.from().find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") !=
            std::string::npos) {
      return absl::InternalError("spawnd-git asked for a cover outside the workspace");
    }
    adopted->covers.push_back({.kind = kKinds[kind],
                               .target = path,
                               .source = absl::StrCat(kGitView, "/", cover.from()),
                               .if_needed = true,
                               .hides = cover.kind() == git::Cover::SKELETON});
  }
  const MutexLock lock(mutex_);
  // Each session is told, and all are to have one object.
  if (covers_ == nullptr || covers_->version != update.version()) covers_ = std::move(adopted);
  return covers_;
}

}  // namespace spawnd::broker
