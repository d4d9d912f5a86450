#include "policy/plan/system_files.h"

#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "policy/plan/protected_paths.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxSystemFileBytes = 8 << 20;
// What the owner of a file looks like when its id has no mapping in the sandbox.
constexpr unsigned kNobody = 65534;

// Only what any user may read: the broker can read more than that.
std::optional<std::string> ReadPublic(const Resolved& file, const Host& host) {
  if ((file.mode & S_IROTH) == 0) return std::nullopt;
  absl::StatusOr<std::string> content = host.Read(file.path, kMaxSystemFileBytes);
  return content.ok() ? std::optional(*std::move(content)) : std::nullopt;
}

// Puts `content` where the sandbox will look for `file`. If that is a link out of /etc and /usr,
// which would dangle, this is where it points.
void Replace(const Resolved& file, std::string content, std::vector<Mount>& mounts) {
  for (const Resolved::Link& link : file.links) {
    std::string to = NormalizePath(JoinPath(Dirname(link.path), link.to));
    if (!InBase(to) && !IsWithin(to, "/lib")) {
      mounts.push_back(FileMount(std::move(to), std::move(content)));
      return;
    }
  }
  if (file.is_file()) mounts.push_back(FileMount(file.path, std::move(content)));
}

std::string Passwd(const Access& access, const Host& host) {
  const Account& worker = access.worker;
  std::string text = absl::StrCat(worker.name, ":x:", worker.uid, ":", worker.gid, ":", worker.name,
                                  ":", access.home, ":", LoginShell(host), "\n");
  if (worker.uid != 0) text += "root:x:0:0:root:/root:/bin/sh\n";
  if (worker.uid != kNobody) text += "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n";
  return text;
}

std::string Group(const Account& worker) {
  std::string text = absl::StrCat(worker.group_name, ":x:", worker.gid, ":\n");
  if (worker.gid != 0) text += "root:x:0:\n";
  if (worker.gid != kNobody) text += "nogroup:x:65534:\n";
  return text;
}

// ssh refuses an included file unless root or the user owns it, and in a sandbox root's files
// belong to nobody. Copies belong to the worker.
void CopySshConfiguration(const Host& host, std::vector<Mount>& mounts) {
  const Resolved directory = host.Resolve("/etc/ssh");
  if (!directory.is_directory() || !directory.links.empty()) return;
  const Resolved included = host.Resolve("/etc/ssh/ssh_config.d");
  const Strings names = host.List(included.path).value_or(Strings());
  if (names.empty() || (included.mode & S_IXOTH) == 0) return;
  mounts.push_back({.kind = Mount::Kind::kTmpfs, .target = directory.path, .mode = 0755});
  Strings files = {"/etc/ssh/ssh_config", "/etc/ssh/ssh_known_hosts"};
  for (const std::string& name : names) files.push_back(JoinPath("/etc/ssh/ssh_config.d", name));
  for (std::string& path : files) {
    if (std::optional<std::string> content = ReadPublic(host.Resolve(path), host)) {
      mounts.push_back(FileMount(std::move(path), *std::move(content)));
    }
  }
}

}  // namespace

std::string LoginShell(const Host& host) {
  return host.Resolve("/usr/bin/bash").is_file() ? "/bin/bash" : "/bin/sh";
}

std::vector<Mount> SystemFiles(const Access& access, const BrokerFacts& broker, const Host& host) {
  std::vector<Mount> mounts;
  Replace(host.Resolve("/etc/passwd"), Passwd(access, host), mounts);
  Replace(host.Resolve("/etc/group"), Group(access.worker), mounts);

  const Resolved hosts = host.Resolve("/etc/hosts");
  if (access.profile.network.mode != Network::Mode::kHost) {
    Replace(hosts,
            absl::StrCat("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n",
                         "127.0.1.1 ", broker.hostname, "\n"),
            mounts);
  } else {
    for (const Resolved& file : {hosts, host.Resolve("/etc/resolv.conf")}) {
      if (InBase(file.path)) continue;
      if (std::optional<std::string> content = ReadPublic(file, host)) {
        Replace(file, *std::move(content), mounts);
      }
    }
  }
  CopySshConfiguration(host, mounts);
  return mounts;
}

}  // namespace spawnd::policy
