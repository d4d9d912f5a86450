// spawnctl policy check: needs no broker, and runs no secret command.

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "policy/dotenv.h"
#include "policy/load.h"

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

void CheckEnvFiles(const policy::Policy& loaded, const std::string& home,
                   std::vector<Problem>& problems) {
  std::set<std::string> paths;
  for (const auto& [name, profile] : loaded.profiles) {
    for (const std::string& file : profile.env.files) {
      paths.insert(file.starts_with('~') ? Rebase(file, "~", home) : file);
    }
  }
  for (const std::string& path : paths) CheckEnvFile(path, problems);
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
  const policy::LoadOptions options = {.owner = geteuid(), .home = HomeDirectory()};
  const absl::StatusOr<policy::Policy> loaded = policy::LoadPolicy(*path, options, &problems);
  if (!loaded.ok() && problems.empty()) return CouldNotRun(loaded.status());
  if (loaded.ok()) CheckEnvFiles(*loaded, options.home, problems);

  const size_t count = loaded.ok() ? loaded->profiles.size() : 0;
  const int code = arguments.global.json ? ReportJson(ToJson(*path, count, problems))
                                         : Report(ToText(*path, count, problems));
  return code == 0 && !problems.empty() ? kExitFindings : code;
}

}  // namespace spawnd::cli
