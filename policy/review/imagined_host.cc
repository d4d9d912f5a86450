#include "policy/review/imagined_host.h"

#include <set>

#include "base/paths.h"
#include "policy/model/keys/key.h"
#include "policy/plan/paths/protected_paths.h"

namespace spawnd::policy {
namespace {

constexpr char kPublicKey[] =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n";
constexpr char kCertificate[] = "-----BEGIN CERTIFICATE-----\n-----END CERTIFICATE-----\n";

class ImaginedHost final : public Host {
 public:
  ImaginedHost(const std::map<std::string, Access>& profiles, const BrokerConfig& config)
      : owner_(config.owner.uid) {
    AddFiles(config.programs);
    AddFiles({"/etc/passwd", "/etc/group", "/etc/hosts", "/etc/ssh/ssh_config"});
    for (const auto& [name, access] : profiles) Add(access);
  }

  Resolved Resolve(const std::string& path) const override {
    Resolved found = {.path = NormalizePath(path), .owner = owner_};
    const std::string& at = found.path;
    if (Dirname(at) == "/usr/bin" || Dirname(at) == kImaginedCredentials || files_.contains(at)) {
      found.mode = S_IFREG | S_IRWXU;
    } else if (!directories_.contains(at) &&
               (InBase(at) || at.starts_with("/lib") || Basename(at) == ".git")) {
      found.error = ENOENT;
    } else {
      found.mode = S_IFDIR | S_IRWXU;
    }
    return found;
  }

  absl::StatusOr<std::string> Read(const std::string& path, size_t) const override {
    const auto found = files_.find(path);
    if (found == files_.end()) return absl::NotFoundError("no such file");
    return found->second;
  }
  absl::StatusOr<Strings> List(const std::string&) const override { return Strings(); }
  bool MayBrowse(const std::string&) const override { return true; }
  absl::StatusOr<Listing> ListPrivate(const std::string&) const override { return Listing(); }

 private:
  void AddFiles(const Strings& paths, const char* content = "") {
    for (const std::string& path : paths) files_[path] = content;
  }

  void Add(const Access& access) {
    const Profile& profile = access.profile;
    for (const Slot& slot : SlotsOf(profile)) {
      const PathRole::Kind kind = slot.key.paths.kind;
      for (const std::string* path : slot.Paths()) {
        if (kind < PathRole::kCopied) {
          directories_.insert(*path);
        } else if (kind != PathRole::kSocket) {
          AddFiles({*path});
        }
        if (kind == PathRole::kProgram) break;
      }
    }
    AddFiles({JoinPath(access.worker.home, ".ssh/known_hosts")});
    // A plan parses these.
    AddFiles(profile.ssh_agent.key_files, kPublicKey);
    AddFiles(profile.network.ca_files, kCertificate);
  }

  const uid_t owner_;
  std::map<std::string, const char*> files_;
  std::set<std::string> directories_ = {"/usr", "/usr/bin", "/etc", "/lib"};
};

class ListedOnce final : public Host {
 public:
  Resolved Resolve(const std::string& path) const override { return LocalHost().Resolve(path); }
  absl::StatusOr<std::string> Read(const std::string& path, size_t limit) const override {
    return LocalHost().Read(path, limit);
  }
  absl::StatusOr<Strings> List(const std::string& path) const override {
    const auto [entry, is_new] = names_.try_emplace(path);
    if (is_new) entry->second = LocalHost().List(path);
    return entry->second;
  }
  bool MayBrowse(const std::string& path) const override { return LocalHost().MayBrowse(path); }
  absl::StatusOr<Listing> ListPrivate(const std::string& path) const override {
    const auto [entry, is_new] = listings_.try_emplace(path);
    if (is_new) entry->second = LocalHost().ListPrivate(path);
    return entry->second;
  }

 private:
  mutable std::map<std::string, absl::StatusOr<Strings>> names_;
  mutable std::map<std::string, absl::StatusOr<Listing>> listings_;
};

}  // namespace

std::unique_ptr<Host> RealHost() { return std::make_unique<ListedOnce>(); }

std::unique_ptr<Host> ImagineHost(const std::map<std::string, Access>& profiles,
                                  const BrokerConfig& config) {
  return std::make_unique<ImaginedHost>(profiles, config);
}

}  // namespace spawnd::policy
