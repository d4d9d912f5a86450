#include "policy/model/load/load.h"

#include <sys/stat.h>

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "base/digest/digest.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/load/codec.h"
#include "policy/model/load/trusted_files.h"

namespace spawnd::policy {
namespace {

constexpr size_t kProblemsInRefusal = 5;

// How much of an include pattern names a directory as it stands, brackets and all.
size_t LiteralLength(const std::string& pattern) {
  std::string start = Dirname(pattern);
  struct stat info;
  while (start != "/" && stat(start.c_str(), &info) != 0) start = Dirname(start);
  return start.size();
}

// Answers the parser's questions until it is done.
absl::Status ServeParser(int parser, PolicyInputs& inputs) {
  while (true) {
    ParserAsks asks = {};
    std::string text;
    uint32_t number = 0;
    RETURN_IF_ERROR(ReceiveValues(parser, asks, text, number));
    switch (asks) {
      case ParserAsks::kRead:
        RETURN_IF_ERROR(SendValues(parser, inputs.Read(text)));
        break;
      case ParserAsks::kMatch:
        RETURN_IF_ERROR(SendValues(parser, inputs.Match(text, number)));
        break;
      case ParserAsks::kUser:
      case ParserAsks::kUserId:
        RETURN_IF_ERROR(
            SendValues(parser, inputs.User(asks == ParserAsks::kUser ? NameOrId(text) : number)));
        break;
      case ParserAsks::kGroup:
        RETURN_IF_ERROR(SendValues(parser, inputs.Group(text)));
        break;
      default:
        return text.empty() ? absl::OkStatus() : absl::UnknownError(text);
    }
  }
}

// Parses the text of a `ceiling`, or else the policy at `path`.
template <typename T>
std::vector<Problem> ParseThrough(int parser, const std::string& path, const Account& owner,
                                  bool system, const std::optional<std::string>& ceiling,
                                  T& result) {
  std::vector<Problem> problems;
  TrustedFiles files(owner.uid, problems);
  // One that failed to start has said why.
  SendValues(parser, CodecVersion()).IgnoreError();
  SendValues(parser, path, owner.home, system, ceiling).IgnoreError();
  absl::Status parsed = ServeParser(parser, files);
  std::vector<Problem> in_text;
  if (parsed.ok()) parsed = ReceiveValues(parser, in_text, result);
  if (!parsed.ok()) {
    in_text = {{.file = path,
                .message = absl::StrCat("spawnd-policy did not finish reading it (",
                                        Printable(parsed.message()), "); run `spawnctl doctor`")}};
  }
  problems.insert(problems.end(), in_text.begin(), in_text.end());
  return problems;
}

}  // namespace

bool IsProfileName(const std::string& name) {
  return name.size() <= kMaxProfileNameBytes && absl::ascii_isalnum(name[0]) &&
         std::all_of(name.begin(), name.end(), [](char c) {
           return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
         });
}

std::string Problem::ToString() const {
  if (line == 0) return absl::StrCat(Printable(file), ": ", message);
  return absl::StrCat(Printable(file), ":", line, ":", column, ": ", message);
}

absl::Status Verdict(std::vector<Problem>& problems) {
  if (problems.empty()) return absl::OkStatus();
  std::stable_sort(problems.begin(), problems.end(), [](const Problem& a, const Problem& b) {
    return std::tie(a.file, a.line, a.column) < std::tie(b.file, b.line, b.column);
  });
  const size_t shown = std::min(problems.size(), kProblemsInRefusal);
  std::string message;
  for (size_t i = 0; i < shown; ++i) {
    absl::StrAppend(&message, i == 0 ? "" : "\n", problems[i].ToString());
  }
  if (shown < problems.size()) {
    absl::StrAppend(&message, "\nand ", problems.size() - shown,
                    " more; `spawnctl policy check` lists them all");
  }
  return Refuse(reason::kInvalidPolicy, message);
}

absl::StatusOr<Policy> LoadThrough(int parser, const std::string& path, const Account& owner,
                                   bool system) {
  Policy policy;
  std::vector<Problem> problems = ParseThrough(parser, path, owner, system, std::nullopt, policy);
  RETURN_IF_ERROR(Verdict(problems));
  return policy;
}

std::optional<std::string> ReadCeiling(std::vector<Problem>& problems) {
  // A link that dangles, as the file or as its directory, is a ceiling that has gone missing.
  const std::string directory = Dirname(kCeilingPath);
  struct stat info;
  if (lstat(kCeilingPath, &info) != 0 && (errno == ENOENT || errno == ENOTDIR) &&
      (lstat(directory.c_str(), &info) != 0 || stat(directory.c_str(), &info) == 0)) {
    return std::nullopt;
  }
  TrustedFiles files(/*owner=*/0, problems, "the ceiling");
  files.TrustUnmapped();
  return files.Read(kCeilingPath);
}

absl::Status CeilingVerdict(std::vector<Problem> problems) {
  if (problems.empty()) return absl::OkStatus();
  return Refuse(reason::kInvalidCeiling,
                "the machine's ceiling cannot be used: ", Verdict(problems).message(),
                ". Have root mend ", kCeilingPath, ", and let every user read it.");
}

absl::StatusOr<Ceiling> ParseCeilingThrough(int parser, const std::string& text) {
  Ceiling ceiling;
  const std::vector<Problem> problems = ParseThrough(parser, kCeilingPath, {}, true, text, ceiling);
  // A parser that did not finish says nothing of the file.
  if (ceiling.text != text && !problems.empty())
    return absl::UnavailableError(problems[0].ToString());
  RETURN_IF_ERROR(CeilingVerdict(problems));
  return ceiling;
}

bool FilesHaveChanged(const Policy& loaded) {
  if (loaded.files.empty()) return false;
  std::vector<Problem> ignored;  // Who may write the files is for a reload to judge.
  TrustedFiles files(/*owner=*/0, ignored);
  Strings paths = {loaded.files.front().path};
  std::set<std::string> seen = {NormalizePath(paths.front())};
  for (const std::string& pattern : loaded.include_patterns) {
    for (std::string& path : files.Match(pattern, LiteralLength(pattern))) {
      if (seen.insert(NormalizePath(path)).second) paths.push_back(std::move(path));
    }
  }
  return !std::equal(paths.begin(), paths.end(), loaded.files.begin(), loaded.files.end(),
                     [&](const std::string& path, const SourceFile& file) {
                       return path == file.path && files.Read(path) == file.text;
                     });
}

absl::Status CheckOnlyRootCanChange(const std::string& path) {
  if (!path.starts_with('/')) {
    return absl::InvalidArgumentError(absl::StrCat(Printable(path), ": the path must be absolute"));
  }
  std::vector<Problem> problems;
  TrustedFiles(/*owner=*/0, problems, Printable(path)).Check(path);
  if (problems.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(problems.front().ToString());
}

Policy BuiltinPolicy() {
  Policy policy = {.hash = Sha256Hex("")};
  policy.profiles[kBuiltinProfile] = {
      .name = kBuiltinProfile,
      .description = "The current project and a private home; no secrets, agent or network",
      .workspace = {.roots = {"/"}},
      .filesystem = {.home = Lifetime::kPrivate},
  };
  return policy;
}

}  // namespace spawnd::policy
