// spawnctl policy check: needs no broker, and runs no secret command.

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/accounts.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "policy/dotenv.h"
#include "policy/load.h"
#include "policy/plan/backend.h"

namespace spawnd::cli {
namespace {

using policy::Problem;

absl::StatusOr<UniqueFd> OpenRegular(const std::string& path) {
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat info;
  if (!fd.valid() || fstat(fd.get(), &info) != 0) return ErrnoError("cannot read ", path);
  if (S_ISREG(info.st_mode)) return fd;
  return absl::FailedPreconditionError(absl::StrCat("cannot read ", path, ": not a regular file"));
}

absl::StatusOr<std::string> PolicyPath(const Arguments& arguments) {
  if (!arguments.operand.empty()) return AbsolutePath(arguments.operand);
  if (!arguments.global.policy.empty()) return AbsolutePath(arguments.global.policy);
  if (arguments.review.system) return SystemPlaces().policy;
  if (std::string path = UserPlaces().policy; !path.empty()) return path;
  return absl::NotFoundError("this user has no home, and so no default policy. Name a file.");
}

// An env file's error reads "env file FILE:LINE: MESSAGE".
Problem EnvProblem(const std::string& path, const absl::Status& error) {
  Problem problem = {.file = path, .message = std::string(error.message())};
  absl::string_view rest = error.message();
  if (!absl::ConsumePrefix(&rest, "env file " + Printable(path) + ":")) return problem;
  const size_t colon = rest.find(':');
  if (int line;
      colon != absl::string_view::npos && absl::SimpleAtoi(rest.substr(0, colon), &line)) {
    problem.line = line;
    problem.column = 1;
    rest.remove_prefix(colon + 1);
  }
  problem.message = std::string(absl::StripLeadingAsciiWhitespace(rest));
  return problem;
}

// A file that cannot be opened is passed over: it may exist only where the broker runs.
void CheckEnvFile(const std::string& path, std::vector<Problem>& problems) {
  const absl::StatusOr<UniqueFd> fd = OpenRegular(path);
  if (!fd.ok()) return;
  const absl::StatusOr<Secret> content = ReadSecret(fd->get(), policy::kMaxEnvFileBytes);
  const absl::Status parsed =
      content.ok() ? policy::Dotenv().Add(path, content->Reveal()) : content.status();
  if (!parsed.ok()) problems.push_back(EnvProblem(path, parsed));
}

policy::LoadOptions OptionsFor(const std::string& path, const Arguments& arguments) {
  if (arguments.review.system || NormalizePath(path) == SystemPlaces().policy) {
    return {.owner = 0, .home = LookUpAccount(0, 0).home, .system = true};
  }
  return {.owner = geteuid(), .home = HomeDirectory()};
}

// What "~" means in `profile`. Empty if that depends on the caller.
std::string HomeOf(const policy::Profile& profile, const policy::LoadOptions& options) {
  if (profile.run_as) return profile.run_as->home;
  return options.system ? "" : options.home;
}

// Passes over a bare program name, which only the broker can find in its PATH.
void AddSource(const std::string& path, const std::string& home, std::set<std::string>& paths) {
  if (path.starts_with('/')) paths.insert(path);
  if (path.starts_with('~') && !home.empty()) paths.insert(Rebase(path, "~", home));
}

void CheckOwnedByRoot(const std::string& path, std::vector<Problem>& problems) {
  if (struct stat info; lstat(path.c_str(), &info) != 0) return;
  const absl::Status verdict = policy::CheckOnlyRootCanChange(path);
  if (verdict.ok()) return;
  const absl::string_view why = absl::StripPrefix(verdict.message(), Printable(path) + ": ");
  problems.push_back(
      {.file = path, .message = absl::StrCat("a system broker refuses this secret source: ", why)});
}

void CheckSources(const policy::Policy& loaded, const policy::LoadOptions& options,
                  std::vector<Problem>& problems) {
  std::set<std::string> env_files;
  std::set<std::string> sources;
  for (const auto& [name, profile] : loaded.profiles) {
    const std::string home = HomeOf(profile, options);
    for (const std::string& file : profile.env.files) AddSource(file, home, env_files);
    for (const std::string& file : profile.network.ca_files) AddSource(file, home, sources);
    for (const auto& [variable, secret] : profile.secrets) {
      AddSource(secret.command.empty() ? secret.file : secret.command.front(), home, sources);
    }
  }
  for (const std::string& path : env_files) CheckEnvFile(path, problems);
  if (!options.system) return;
  sources.merge(env_files);
  for (const std::string& path : sources) CheckOwnedByRoot(path, problems);
}

// The broker loads such a profile, and refuses each of its spawns.
void CheckBackends(const std::string& path, const policy::Policy& loaded, bool system,
                   std::vector<Problem>& problems) {
  for (const auto& [name, profile] : loaded.profiles) {
    for (const policy::Unenforceable& found : policy::UnenforceableKeys(profile, system)) {
      const policy::Origins::Place place = profile.origins.Find(found.key).value_or(
          profile.origins.Find("").value_or(policy::Origins::Place{.file = path}));
      problems.push_back(
          {.file = place.file, .line = place.line, .column = 1, .message = found.message});
    }
  }
}

Json ToJson(const std::string& path, size_t profile_count, const std::vector<Problem>& problems) {
  Json findings = Json::array();
  for (const Problem& problem : problems) {
    findings.push_back({{"level", "error"},
                        {"file", ToUtf8(problem.file)},
                        {"line", problem.line},
                        {"column", problem.column},
                        {"message", ToUtf8(problem.message)}});
  }
  return {{"policy_path", ToUtf8(path)}, {"profile_count", profile_count}, {"findings", findings}};
}

std::string ToText(const std::string& path, size_t profile_count,
                   const std::vector<Problem>& problems) {
  if (problems.empty()) {
    return absl::StrCat(Printable(path), ": ", profile_count,
                        profile_count == 1 ? " profile" : " profiles", ", no errors\n");
  }
  std::string text;
  for (const Problem& problem : problems) text += Printable(problem.ToString()) + "\n";
  return text;
}

}  // namespace

int PolicyCheckCommand(const Arguments& arguments) {
  const absl::StatusOr<std::string> path = PolicyPath(arguments);
  if (!path.ok()) return CouldNotRun(path.status());
  if (const auto fd = OpenRegular(*path); !fd.ok()) return CouldNotRun(fd.status());

  std::vector<Problem> problems;
  const policy::LoadOptions options = OptionsFor(*path, arguments);
  const absl::StatusOr<policy::Policy> loaded = policy::LoadPolicy(*path, options, &problems);
  if (!loaded.ok() && problems.empty()) return CouldNotRun(loaded.status());
  if (loaded.ok()) {
    CheckBackends(*path, *loaded, options.system, problems);
    CheckSources(*loaded, options, problems);
  }

  const size_t count = loaded.ok() ? loaded->profiles.size() : 0;
  const int code = arguments.global.json ? ReportJson(ToJson(*path, count, problems))
                                         : Report(ToText(*path, count, problems));
  return code == 0 && !problems.empty() ? kExitFindings : code;
}

}  // namespace spawnd::cli
