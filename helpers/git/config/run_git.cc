#include "helpers/git/config/run_git.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/daemon/event.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/ipc/process.h"
#include "base/ipc/socket.h"
#include "base/paths.h"
#include "helpers/git/files.h"

namespace spawnd::git {
namespace {

using Words = std::vector<std::string>;

constexpr absl::Duration kGitPatience = absl::Seconds(10);
constexpr size_t kMaxOutputBytes = 512 << 20;
constexpr size_t kMaxCachedBytes = 16 << 20;
constexpr rlimit kGitMemory = {rlim_t{4} << 30, rlim_t{4} << 30};
constexpr char kDraft[] = "/tmp/draft";
// Stands in for a repository's git directory.
constexpr char kScratch[] = "/tmp/scratch";

absl::StatusOr<std::string> FindGit() {
  for (const char* path : {"/usr/local/bin/git", "/usr/bin/git", "/bin/git"}) {
    if (access(path, X_OK) == 0) return path;
  }
  return absl::UnimplementedError("git is not in /usr/bin or /usr/local/bin. Install it");
}

absl::StatusOr<std::string> ReadOutput(int pipe) {
  const absl::Time deadline = MonotonicNow() + kGitPatience;
  std::string output;
  std::array<char, 16 << 10> buffer;
  while (output.size() <= kMaxOutputBytes) {
    pollfd fds[] = {{pipe, POLLIN}};
    RETURN_IF_ERROR(PollUntil(fds, deadline));
    if (fds[0].revents == 0) return absl::DeadlineExceededError("git took over 10 seconds");
    const ssize_t got = read(pipe, buffer.data(), buffer.size());
    RETURN_IF_ERROR(Check(got, "cannot read git's output"));
    if (got == 0) return output;
    output.append(buffer.data(), got);
  }
  return absl::OutOfRangeError("git printed over 512 MiB");
}

// InvalidArgument if git exits with an error. Its messages are dropped: they may quote a secret.
absl::StatusOr<std::string> RunGit(Words arguments, const std::string& input = "",
                                   const std::map<std::string, std::string>& variables = {},
                                   const std::string& directory = "/") {
  ASSIGN_OR_RETURN(const std::string program, FindGit());
  clearenv();
  setenv("GIT_CONFIG_NOSYSTEM", "1", 1);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  const UniqueFd text(memfd_create("input", MFD_CLOEXEC));
  RETURN_IF_ERROR(WriteAll(text.get(), input));
  lseek(text.get(), 0, SEEK_SET);
  ASSIGN_OR_RETURN(auto pipe, MakePipe());
  arguments.insert(arguments.begin(), program);
  ASSIGN_OR_RETURN(Process git, Process::Start({.argv = std::move(arguments),
                                                .fds = {text.get(), pipe.second.get(), -1},
                                                .inherit_environment = true,
                                                .directory = directory}));
  pipe.second.Reset();
  prlimit(git.pid(), RLIMIT_DATA, &kGitMemory, nullptr);
  ASSIGN_OR_RETURN(std::string output, ReadOutput(pipe.first.get()));
  const int status = git.Wait();
  if (status == 0) return output;
  return WIFEXITED(status) ? absl::InvalidArgumentError("git cannot read it")
                           : absl::UnavailableError("git was killed");
}

// Git looks for the shared part of a split index in its own directory.
absl::Status LinkSharedIndexes(const std::string& git_directory) {
  ASSIGN_OR_RETURN(const std::vector<DirectoryEntry> old, Entries(kScratch));
  for (const DirectoryEntry& entry : old) {
    if (S_ISLNK(entry.type)) RETURN_IF_ERROR(Remove(JoinPath(kScratch, entry.name)));
  }
  ASSIGN_OR_RETURN(const std::vector<DirectoryEntry> entries, Entries(git_directory));
  for (const auto& [name, type, inode] : entries) {
    if (!name.starts_with("sharedindex.") || !S_ISREG(type)) continue;
    RETURN_IF_ERROR(ReplaceWithLink(JoinPath(kScratch, name), JoinPath(git_directory, name)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> RunIn(const WorkTree& tree, Words arguments,
                                  const std::string& input = "") {
  for (const char* name : {"objects", "refs"})
    RETURN_IF_ERROR(MakeDirectory(JoinPath(kScratch, name)));
  RETURN_IF_ERROR(Replace(JoinPath(kScratch, "HEAD"), "ref: refs/heads/none\n", 0600));
  RETURN_IF_ERROR(Replace(
      JoinPath(kScratch, "config"),
      tree.sha256 ? "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
                  : "",
      0600));
  RETURN_IF_ERROR(LinkSharedIndexes(tree.git_directory));
  const std::string index = JoinPath(tree.git_directory, "index");
  // This also opens up one that a worker has closed.
  const absl::Status readable = Content(index, 0).status();
  if (absl::IsInvalidArgument(readable)) return readable;
  return RunGit(std::move(arguments), input,
                {{"GIT_DIR", kScratch},
                 {"GIT_INDEX_FILE", index},
                 {"GIT_OBJECT_DIRECTORY", JoinPath(tree.common, "objects")},
                 {"GIT_WORK_TREE", tree.path},
                 {"GIT_LITERAL_PATHSPECS", "1"},
                 {"GIT_OPTIONAL_LOCKS", "0"}},
                tree.path);
}

// Git matches each entry of the index against each path, so many paths are slower than none.
absl::StatusOr<Words> ListFiles(const WorkTree& tree, Words options, const Words& paths) {
  options.insert(options.begin(), {"ls-files", "-z"});
  options.emplace_back("--");
  if (paths.size() <= 64) options.insert(options.end(), paths.begin(), paths.end());
  ASSIGN_OR_RETURN(const std::string output, RunIn(tree, std::move(options)));
  return Words(absl::StrSplit(output, '\0', absl::SkipEmpty()));
}

}  // namespace

absl::StatusOr<Config> ParseConfig(const std::string& text) {
  static std::map<std::string, absl::StatusOr<std::string>> listings;
  static size_t cached_bytes = 0;
  if (text.empty()) return Config();
  if (cached_bytes > kMaxCachedBytes) {
    listings.clear();
    cached_bytes = 0;
  }
  const std::string hash = Sha256(text);
  auto found = listings.find(hash);
  if (found == listings.end()) {
    auto listing = RunGit({"config", "--file", "-", "--no-includes", "--list", "-z"}, text);
    if (!listing.ok() && !absl::IsInvalidArgument(listing.status())) return listing.status();
    cached_bytes += 256 + (listing.ok() ? listing->size() : 0);
    found = listings.emplace(hash, std::move(listing)).first;
  }
  RETURN_IF_ERROR(found->second.status());
  return FromListing(*found->second);
}

absl::StatusOr<std::string> EditConfig(const std::string& text,
                                       const std::map<std::string, Values>& changes) {
  RETURN_IF_ERROR(Replace(kDraft, text, 0600));
  for (const auto& [key, values] : changes) {
    Words words = {"config", "--file", kDraft, values.empty() ? "--unset-all" : "--replace-all",
                   "--",     key};
    if (!values.empty()) words.push_back(values[0].value_or("true"));
    RETURN_IF_ERROR(RunGit(std::move(words)).status());
  }
  return Content(kDraft);
}

absl::StatusOr<std::map<std::string, IndexEntry>> Tracked(const WorkTree& tree,
                                                          const Words& paths) {
  ASSIGN_OR_RETURN(const Words lines, ListFiles(tree, {"--stage", "-v"}, paths));
  const std::set<std::string> wanted(paths.begin(), paths.end());
  std::map<std::string, IndexEntry> blobs;
  for (const std::string& line : lines) {
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(line, absl::MaxSplits('\t', 1));
    const Words fields = absl::StrSplit(halves.first, ' ');
    // A worker can write any name in the index.
    const std::string path = absl::StrCat(tree.path, "/", halves.second);
    if (fields.size() != 4 || NormalizePath(path) != path) continue;
    for (std::string above = path; IsWithin(above, tree.path); above = Dirname(above)) {
      if (wanted.contains(above)) blobs[path] = {fields[2], fields[0] != "H" && fields[0] != "M"};
    }
  }
  return blobs;
}

absl::StatusOr<Words> Ignored(const WorkTree& tree, const Words& paths) {
  Words options = {"--cached", "--others", "--ignored", "--exclude-per-directory=.gitignore"};
  const std::string patterns = JoinPath(tree.common, "info/exclude");
  if (LookOrAbsent(patterns).is_file()) options.push_back("--exclude-from=" + patterns);
  ASSIGN_OR_RETURN(Words files, ListFiles(tree, std::move(options), paths));
  for (std::string& file : files) file = absl::StrCat(tree.path, "/", file);
  return files;
}

absl::StatusOr<std::string> IndexNames(const WorkTree& tree) {
  return RunIn({"/tmp", tree.git_directory, tree.common, tree.sha256}, {"ls-files", "-z"});
}

absl::StatusOr<std::string> BlobId(const WorkTree& tree, const std::string& content) {
  ASSIGN_OR_RETURN(const std::string id,
                   RunIn(tree, {"hash-object", "--no-filters", "--stdin"}, content));
  return std::string(absl::StripAsciiWhitespace(id));
}

}  // namespace spawnd::git
