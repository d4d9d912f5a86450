#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/routes.h"
#include "policy/plan/backends/backend.h"
#include "policy/plan/network.h"
#include "policy/plan/paths/layout.h"
#include "policy/plan/plan.h"

namespace spawnd::policy {
namespace {

using Kind = Mount::Kind;

// The one shell that nearly every image has.
constexpr char kShell[] = "/bin/sh";

absl::StatusOr<TargetPlan> FindEngine(const std::string& engine, const BrokerConfig& broker,
                                      const PathChecker& checker) {
  const Strings directories = SafeDirectories(broker.search_path, checker);
  const absl::StatusOr<std::string> program =
      FindProgram(engine, directories, "backend.engine", checker);
  if (ReasonOf(program.status()) == reason::kSourceUnavailable.name) {
    return Refuse(reason::kBackendUnavailable, checker.who(), " needs the container engine ",
                  Quoted(engine), ", which the broker cannot find, or only where workers can ",
                  "write. Install it, or give its full path in backend.engine.");
  }
  RETURN_IF_ERROR(program.status());
  return TargetPlan{
      .program = *program,
      .search_path = directories.empty() ? "/usr/bin:/bin" : absl::StrJoin(directories, ":")};
}

// The image has never heard of the broker's user, and programs such as ssh ask it for the home.
std::vector<Mount> AccountFiles(const Access& access) {
  if (!access.profile.backend.user.empty()) return {};
  const Account& worker = access.worker;
  std::string users = absl::StrCat(worker.name, ":x:", worker.uid, ":", worker.gid, ":",
                                   worker.name, ":", access.home, ":", kShell, "\n");
  std::string groups = absl::StrCat(worker.group_name, ":x:", worker.gid, ":\n");
  if (worker.uid != 0) absl::StrAppend(&users, "root:x:0:0:root:/root:", kShell, "\n");
  if (worker.gid != 0) groups += "root:x:0:\n";
  return {FileMount("/etc/passwd", std::move(users)), FileMount("/etc/group", std::move(groups))};
}

absl::Status CheckEngineCanMake(const Mount& mount, const std::vector<Mount>& binds,
                                const PathChecker& checker) {
  const auto refuse = [&](absl::string_view why) {
    return Refuse(reason::kCannotEnforce, checker.who(), " cannot have ", Printable(mount.target),
                  " in a container: ", why);
  };
  if (mount.kind == Kind::kTmpfs && mount.target.find_first_of(":,") != std::string::npos) {
    return refuse(R"(an engine would misread its name. Set filesystem.home to "profile".)");
  }
  if (IsWithin(mount.source, "/dev") && !IsWithin(mount.source, "/dev/shm")) {
    return refuse("spawnd gives a container no device. Remove the grant.");
  }
  const Mount* under = MountAt(binds, Dirname(mount.target));
  if (under == nullptr || under->kind != Kind::kBind) return absl::OkStatus();
  const Resolved point = checker.host().Resolve(Rebase(mount.target, under->target, under->source));
  if (!point.links.empty()) {
    return refuse(
        "an engine cannot mount over a symbolic link. Put a real file or directory in "
        "the link's place.");
  }
  // A cover is planned only for what exists. If that has gone since, the spawn is planned again.
  if (point.exists() || mount.kind >= Kind::kPin) return absl::OkStatus();
  return refuse("the engine would create it in the host's directory. Create it there first.");
}

void DescribeUser(const std::string& user, SpawnPlan& plan) {
  plan.base_env["SHELL"] = kShell;
  if (user.empty()) return;
  for (const char* variable : {"USER", "LOGNAME"}) {
    plan.base_env[variable] = user.substr(0, user.find(':'));
    if (absl::ascii_isdigit(user[0])) plan.base_env.erase(variable);
  }
  // A program left in the workspace would give that user's ids to whoever runs it.
  plan.forbidden_mode_bits = S_ISUID | S_ISGID;
}

}  // namespace

absl::Status PlanContainer(const Request& request, const BrokerConfig& broker,
                           const PathChecker& checker, SpawnPlan& plan) {
  const Backend& backend = plan.access.profile.backend;
  ASSIGN_OR_RETURN(plan.target, FindEngine(backend.engine, broker, checker));
  ASSIGN_OR_RETURN(plan.workspace, PlanWorkspace(plan.access, request, checker));
  std::vector<Mount> files = AccountFiles(plan.access);
  if (plan.access.profile.network.mode == Network::Mode::kProxy) {
    files.push_back(FileMount("/etc/ssh/ssh_config", SshProxyConfig(plan.access.profile) +
                                                         "Include /etc/ssh/ssh_config.d/*.conf\n"));
    files.push_back(FileMount("/etc/resolv.conf", kResolverConfig));
    // Podman would copy the host's, whose names would then get past the proxy's DNS.
    files.push_back(
        FileMount("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 sandbox\n"));
  }
  if (HasAuthorities(plan.access.profile)) {
    ASSIGN_OR_RETURN(const Mount trusted, AuthoritiesFile(plan.access.profile, checker));
    files.push_back(AuthoritiesAt(kSystemBundles[0], trusted.content));
  }
  ASSIGN_OR_RETURN(plan.mounts, PlanLayout(plan.access, plan.workspace, plan.agent,
                                           std::move(files), broker, checker));
  std::vector<Mount> binds = plan.mounts;
  std::erase_if(binds, [](const Mount& mount) { return mount.kind > Kind::kTmpfs; });
  for (const Mount& mount : plan.mounts) RETURN_IF_ERROR(CheckEngineCanMake(mount, binds, checker));
  plan.cwd = !plan.workspace.cwd.empty() ? plan.workspace.cwd
             : backend.cwd.empty()       ? plan.access.home
                                         : NormalizePath(backend.cwd);
  DescribeUser(backend.user, plan);
  return absl::OkStatus();
}

}  // namespace spawnd::policy
