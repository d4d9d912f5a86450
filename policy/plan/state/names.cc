#include "policy/plan/state/names.h"

#include "absl/algorithm/container.h"
#include "base/digest/digest.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::policy {

std::string ShortHash(absl::string_view text) { return Sha256Hex(text).substr(0, 16); }

std::string PolicyTag(const BrokerConfig& broker) {
  const std::string& path = broker.policy_path;
  if (path.empty()) return "@builtin";
  // Not the file's own link, which a package manager may point elsewhere at each edit.
  return "@" + ShortHash(JoinPath(LocalHost().Resolve(Dirname(path)).path, Basename(path)));
}

std::string HomesOf(const BrokerConfig& broker, uid_t caller) {
  return absl::StrCat(broker.state_dir, "/homes/", caller);
}

absl::Status FindHome(const Host& host, const BrokerConfig& broker, const std::string& tag,
                      Access& access) {
  const std::string first = JoinPath(HomesOf(broker, access.caller.uid), access.profile.name);
  for (const std::string& suffix : Strings{"", tag}) {
    const Resolved mark = host.Resolve(absl::StrCat(first, suffix, "/policy", tag));
    if (mark.absent()) continue;
    if (!mark.exists()) return absl::ErrnoToStatus(mark.error, mark.path);
    access.home_suffix = suffix;
    access.home_id = mark.id.inode;
    return absl::OkStatus();
  }
  const absl::StatusOr<Strings> names = host.List(first);
  if (!names.ok()) return absl::IsNotFound(names.status()) ? absl::OkStatus() : names.status();
  const auto is_mark = [](const std::string& name) { return name.starts_with("policy@"); };
  access.home_suffix = absl::c_any_of(*names, is_mark) ? tag : "";
  return absl::OkStatus();
}

}  // namespace spawnd::policy
