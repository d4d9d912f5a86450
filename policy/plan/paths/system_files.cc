#include "policy/plan/paths/system_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/routes.h"
#include "policy/plan/clients/java_store.h"
#include "policy/plan/network.h"
#include "policy/plan/paths/protected_paths.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxSystemFileBytes = 8 << 20;
constexpr size_t kMaxSshFiles = 256;
// What a user or group looks like when its id has no mapping in the sandbox.
constexpr unsigned kNobody = 65534;

bool IsShown(const std::string& path) { return InBase(path) || IsWithin(path, "/lib"); }

// Where `path` leads in a sandbox, which has only the links that lie in the system's directories.
std::string Destination(std::string path, const Resolved& file) {
  for (const Resolved::Link& link : file.links) {
    const std::string directory = Dirname(link.path);
    if ((!IsShown(directory) && link.path != "/lib") || !IsWithin(path, link.path)) break;
    path = Rebase(path, link.path, NormalizePath(JoinPath(directory, link.to)));
  }
  return path;
}

// The arguments of the Include lines in an ssh configuration file, as absolute patterns.
Strings SshIncludes(const std::string& text) {
  Strings patterns;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    bool first = true;
    for (const absl::string_view word :
         absl::StrSplit(line, absl::ByAnyChar(" \t\r=\""), absl::SkipEmpty())) {
      if (word[0] == '#' || (first && !absl::EqualsIgnoreCase(word, "Include"))) break;
      if (!first) patterns.push_back(JoinPath("/etc/ssh", word));
      first = false;
    }
  }
  return patterns;
}

class Planner {
 public:
  Planner(const Access& access, const Host& host) : access_(access), host_(host) {}

  std::vector<Mount> Plan(const BrokerConfig& broker, const PathChecker& checker) {
    Replace("/etc/passwd", Passwd());
    Replace("/etc/group", Group());
    if (access_.profile.network.mode == Network::Mode::kHost) {
      CopyIfDangling("/etc/hosts");
      CopyIfDangling("/etc/resolv.conf");
    } else {
      Replace("/etc/hosts",
              absl::StrCat("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n",
                           "127.0.1.1 ", broker.hostname, "\n"));
    }
    CopyIfDangling("/etc/localtime");
    CopySshIncludes();
    if (access_.profile.network.mode == Network::Mode::kProxy) {
      Replace("/etc/resolv.conf", kResolverConfig);
      SendSshThroughProxy();
    }
    if (HasAuthorities(access_.profile)) ReplaceTrustStores(checker);
    return std::move(mounts_);
  }

  // Only what any user may read: the broker can read more than that.
  std::optional<std::string> ReadPublic(const Resolved& file) const {
    if ((file.mode & S_IROTH) == 0 || !AnyoneMayEnter(Dirname(file.path)) || IsHidden(file.path)) {
      return std::nullopt;
    }
    absl::StatusOr<std::string> content = host_.Read(file.path, kMaxSystemFileBytes);
    return content.ok() ? std::optional(*std::move(content)) : std::nullopt;
  }

 private:
  bool AnyoneMayEnter(std::string directory) const {
    for (; directory != "/"; directory = Dirname(directory)) {
      if ((host_.Resolve(directory).mode & S_IXOTH) == 0) return false;
    }
    return true;
  }

  // A cover does not reach a copy.
  bool IsHidden(const std::string& path) const {
    const Strings& hidden = access_.profile.filesystem.hide;
    return IsWithin(path, "/etc/spawnd") ||
           std::any_of(hidden.begin(), hidden.end(), [&](const std::string& each) {
             return IsWithin(path, host_.Resolve(each).path);
           });
  }

  // Puts `content` where the sandbox will look for `path`.
  void Replace(const std::string& path, std::string content) {
    const Resolved file = host_.Resolve(path);
    std::string target = Destination(path, file);
    if (IsWithin(target, "/proc") || IsWithin(target, "/dev")) return;
    if (IsShown(target) && !file.is_file()) return;
    mounts_.push_back(FileMount(std::move(target), std::move(content)));
  }

  // For a link that leads out of the system's directories, such as into /run.
  void CopyIfDangling(const std::string& path) {
    const Resolved file = host_.Resolve(path);
    if (IsShown(Destination(path, file))) return;
    if (std::optional<std::string> content = ReadPublic(file)) Replace(path, *std::move(content));
  }

  std::string Passwd() const {
    const Account& worker = access_.worker;
    std::string text = absl::StrCat(worker.name, ":x:", worker.uid, ":", worker.gid, ":",
                                    worker.name, ":", access_.home, ":", LoginShell(host_), "\n");
    if (worker.uid != 0) text += "root:x:0:0:root:/root:/bin/sh\n";
    if (worker.uid != kNobody) text += "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n";
    return text;
  }

  // From the file alone, because asking a directory service for each group would slow every spawn.
  std::map<gid_t, std::string> SupplementaryGroups() const {
    std::map<gid_t, std::string> names;
    for (const gid_t gid : access_.worker.groups) names[gid] = absl::StrCat("group", gid);
    if (names.empty()) return names;
    const std::string text = ReadPublic(host_.Resolve("/etc/group")).value_or("");
    for (const absl::string_view line : absl::StrSplit(text, '\n')) {
      const std::vector<absl::string_view> fields = absl::StrSplit(line, ':');
      gid_t gid = 0;
      if (fields.size() > 2 && absl::SimpleAtoi(fields[2], &gid) && names.contains(gid)) {
        names[gid] = std::string(fields[0]);
      }
    }
    return names;
  }

  std::string Group() const {
    const Account& worker = access_.worker;
    std::map<gid_t, std::string> lines = {{0, "root:x:0:\n"}, {kNobody, "nogroup:x:65534:\n"}};
    for (const auto& [gid, name] : SupplementaryGroups()) {
      lines[gid] = absl::StrCat(name, ":x:", gid, ":", worker.name, "\n");
    }
    lines[worker.gid] = absl::StrCat(worker.group_name, ":x:", worker.gid, ":\n");
    std::string text;
    for (const auto& [gid, line] : lines) text += line;
    return text;
  }

  // Adds the paths that match `pattern`, whose last step may have wildcards.
  void Expand(const std::string& pattern, std::set<std::string>& paths) const {
    const Resolved directory = host_.Resolve(Dirname(pattern));
    if (!IsShown(directory.path)) return;
    for (const std::string& name : host_.List(directory.path).value_or(Strings())) {
      if (fnmatch(Basename(pattern).c_str(), name.c_str(), FNM_PERIOD) == 0) {
        paths.insert(JoinPath(directory.path, name));
      }
    }
  }

  // ssh refuses an included file unless root or the user owns it, and in a sandbox root's files
  // belong to nobody. Copies belong to the worker. Those of the usual directory share one mount.
  void CopySshIncludes() {
    const std::string usual = "/etc/ssh/ssh_config.d";
    const std::string main = host_.Resolve("/etc/ssh/ssh_config").path;
    std::set<std::string> pending;
    for (const std::string& pattern :
         SshIncludes(host_.Read(main, kMaxSystemFileBytes).value_or(""))) {
      Expand(pattern, pending);
    }
    std::set<std::string> targets;
    bool usual_replaced = false;
    while (!pending.empty() && targets.size() < kMaxSshFiles) {
      const std::string path = pending.extract(pending.begin()).value();
      const Resolved file = host_.Resolve(path);
      const std::string& target = IsWithin(path, usual) ? path : file.path;
      if (!targets.insert(target).second || !AnyoneMayEnter(Dirname(target))) continue;
      if (IsWithin(target, usual) && !std::exchange(usual_replaced, true)) {
        mounts_.push_back({.kind = Mount::Kind::kTmpfs, .target = usual, .mode = 0755});
      }
      std::optional<std::string> content = IsShown(file.path) ? ReadPublic(file) : std::nullopt;
      if (!content) continue;
      for (const std::string& pattern : SshIncludes(*content)) Expand(pattern, pending);
      mounts_.push_back(FileMount(target, *std::move(content)));
    }
  }

  // ssh keeps the first value that it reads, and reads the user's configuration before this.
  void SendSshThroughProxy() {
    for (const char* path : {"/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config"}) {
      const Resolved file = host_.Resolve(path);
      if (!file.is_file()) continue;
      Replace(path, SshProxyConfig(access_.profile) + ReadPublic(file).value_or(""));
    }
  }

  // For programs that read no variable. If the file cannot be made, the layout says why.
  void ReplaceTrustStores(const PathChecker& checker) {
    const std::string pem = AuthoritiesFile(access_.profile, checker).value_or(Mount()).content;
    Strings paths(std::begin(kSystemBundles), std::end(kSystemBundles));
    paths.insert(paths.end(), {"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"});
    std::set<std::string> targets;
    for (const std::string& path : paths) {
      const Resolved file = host_.Resolve(path);
      const std::string target = Destination(path, file);
      const std::optional<std::string> old = ReadPublic(file);
      if (!old || !targets.insert(target).second) continue;
      const bool java = target.ends_with("/cacerts");
      mounts_.push_back(AuthoritiesAt(target, java ? WithCertificates(*old, pem) : pem));
    }
    // Debian's NSS, which Chromium uses, has its authorities compiled in. This module reads the
    // bundle in their place, as it does on Fedora and Arch.
    for (const std::string lib : {"/usr/lib/x86_64-linux-gnu/", "/usr/lib/aarch64-linux-gnu/"}) {
      for (const char* name : {"libnssckbi.so", "nss/libnssckbi.so"}) {
        const Resolved fixed = host_.Resolve(lib + name);
        if (!fixed.is_file() || Basename(fixed.path) != Basename(name)) continue;
        const Resolved module = host_.Resolve(lib + "pkcs11/p11-kit-trust.so");
        if (targets.empty() || !module.is_file() || IsHidden(module.path) || IsHidden(fixed.path))
          continue;
        mounts_.push_back({.kind = Mount::Kind::kBind,
                           .target = fixed.path,
                           .source = module.path,
                           .id = module.id,
                           .brokers = true});
      }
    }
  }

  const Access& access_;
  const Host& host_;
  std::vector<Mount> mounts_;
};

}  // namespace

std::string LoginShell(const Host& host) {
  return host.Resolve("/usr/bin/bash").is_file() ? "/bin/bash" : "/bin/sh";
}

absl::StatusOr<Strings> PrivateFiles(const std::string& top, const Account& worker,
                                     const Host& host) {
  Strings found;
  for (Strings pending = {top}; !pending.empty();) {
    const std::string directory = std::move(pending.back());
    pending.pop_back();
    const absl::StatusOr<Listing> listing = host.ListPrivate(directory);
    // One that may be entered but not listed can hold anything.
    const bool closed = absl::IsPermissionDenied(listing.status());
    if (closed && directory != top) found.push_back(directory);
    if (absl::IsNotFound(listing.status()) || (closed && directory != top)) continue;
    if (!listing.ok()) {
      return Refuse(reason::kSandboxFailed, "cannot find the private files in ", top, ": ",
                    Printable(listing.status().message()),
                    closed ? ". Let the broker's user list it." : ". Try again.");
    }
    pending.insert(pending.end(), listing->open_directories.begin(),
                   listing->open_directories.end());
    for (const Listing::Private& file : listing->closed) {
      const bool member =
          file.group == worker.gid || absl::c_linear_search(worker.groups, file.group);
      if (file.owner == worker.uid || (file.for_group && member) || file.for_some)
        found.push_back(file.path);
    }
  }
  return found;
}

std::optional<std::string> PublicText(const char* path, const Access& access, const Host& host) {
  return Planner(access, host).ReadPublic(host.Resolve(path));
}

std::vector<Mount> SystemFiles(const Access& access, const BrokerConfig& broker,
                               const PathChecker& checker) {
  return Planner(access, checker.host()).Plan(broker, checker);
}

}  // namespace spawnd::policy
