#include "policy/plan/shell/login_path.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/plan/paths/protected_paths.h"
#include "policy/plan/paths/system_files.h"

namespace spawnd::policy {
namespace {

// The PATH that the shell started with, and then what the system has added.
constexpr char kRestore[] = R"(
spawnd_rest=$PATH: PATH=${spawnd_path:-$PATH}
while [ -n "$spawnd_rest" ]; do
  case :$PATH: in *:"${spawnd_rest%%:*}":*) ;; *) PATH=$PATH:${spawnd_rest%%:*} ;; esac
  spawnd_rest=${spawnd_rest#*:}
done
unset spawnd_path spawnd_rest
)";

}  // namespace

std::optional<Mount> LoginPathFile(const Access& access, const Host& host) {
  const Env& env = access.profile.env;
  if (BackendOf(access.profile).has_image) {
    if (env.path.empty()) return std::nullopt;
    // The image's own /etc/profile cannot be read from here.
    const std::string front = absl::StrReplaceAll(absl::StrJoin(env.path, ":"), {{"'", R"('\'')"}});
    return FileMount("/etc/profile.d/zz-spawnd.sh", "PATH='" + front + "':$PATH\n");
  }
  const bool usual = env.path.empty() && access.profile.may_spawn.empty() &&
                     !env.set.contains("PATH") && !AnyGlobMatches(env.inherit, "PATH") &&
                     !AnyGlobMatches(env.from_caller, "PATH") && !AnyGlobMatches(env.allow, "PATH");
  if (usual) return std::nullopt;
  const std::string path = host.Resolve("/etc/profile").path;
  const std::optional<std::string> text = PublicText("/etc/profile", access, host);
  if (!text || !InBase(path)) return std::nullopt;
  return FileMount(path, "spawnd_path=$PATH\n" + *text + kRestore);
}

}  // namespace spawnd::policy
