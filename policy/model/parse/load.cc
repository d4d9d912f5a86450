#include "policy/model/parse/load.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/digest/digest.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/load/trusted_files.h"
#include "policy/model/parse/document.h"
#include "policy/model/parse/profiles.h"
#include "policy/model/parse/schema.h"
#include "policy/model/parse/values/values.h"

namespace spawnd::policy {
namespace {

// Where the first "#" outside quotes is, or the line's end.
size_t CommentStart(const std::string& line) {
  size_t at = 0;
  for (char quote = 0; at < line.size() && (quote != 0 || line[at] != '#'); ++at) {
    if (quote == '"' && line[at] == '\\') {
      ++at;
    } else if (line[at] == quote) {
      quote = 0;
    } else if (quote == 0 && (line[at] == '"' || line[at] == '\'')) {
      quote = line[at];
    }
  }
  return at;
}

// A comment may hold a token too.
std::string WithBlankedComments(const std::string& text) {
  Strings lines = absl::StrSplit(text, '\n');
  for (std::string& line : lines) {
    // The mark stays even if a token touches it, or the line would no longer be a comment.
    const size_t start = CommentStart(line) + 1;
    if (start < line.size()) line = line.substr(0, start) + BlankTokens(line.substr(start));
  }
  return absl::StrJoin(lines, "\n");
}

class Loader {
 public:
  Loader(const LoadOptions& options, std::vector<Problem>& problems)
      : options_(options),
        home_(options.home),
        problems_(problems),
        local_(options.owner, problems),
        inputs_(options.inputs != nullptr ? *options.inputs : local_) {
    if (options.offline) local_.TrustEveryone();
  }

  Policy Load(const std::string& path) && {
    const std::vector<Value> includes = ReadFile(path, /*is_main_file=*/true);
    if (options_.files == nullptr) {
      for (const Value& pattern : includes) Include(pattern);
    } else {
      for (const SourceFile& file : *options_.files) ReadFile(file.path, /*is_main_file=*/false);
    }
    if (!options_.directory.empty()) Move(Dirname(NormalizePath(path)), options_.directory);
    Names names(profile_tables_, complete_, options_, inputs_);
    policy_.profiles = ResolveProfiles(profile_tables_, names);
    if (callers_) policy_.callers = ReadCallers(*callers_, names);
    std::string digests;
    for (size_t i = 0; i < documents_.size(); ++i) {
      policy_.files[i].blanked = WithBlankedComments(documents_[i]->Blanked(policy_.files[i].text));
      digests += Sha256(policy_.files[i].blanked);
    }
    policy_.hash = Sha256Hex(digests);
    return std::move(policy_);
  }

 private:
  void Move(const std::string& from, const std::string& to) {
    for (size_t i = 0; i < documents_.size(); ++i) {
      const std::string directory = Dirname(NormalizePath(policy_.files[i].path));
      if (IsWithin(directory, from)) documents_[i]->set_directory(Rebase(directory, from, to));
    }
  }

  std::optional<std::string> Text(const std::string& path) {
    if (options_.files == nullptr) return inputs_.Read(path);
    for (const SourceFile& file : *options_.files) {
      if (file.path == path) return file.text;
    }
    problems_.push_back({.file = path, .message = "the archive lacks this file"});
    return std::nullopt;
  }
  // Returns the file's include patterns.
  std::vector<Value> ReadFile(const std::string& path, bool is_main_file) {
    if (!seen_.insert(NormalizePath(path)).second) return {};
    std::optional<std::string> text = Text(path);
    std::unique_ptr<Document> document = text ? Document::Parse(path, *text, problems_) : nullptr;
    if (!text || document == nullptr) {
      complete_ = false;
      return {};
    }
    TopLevel top = ReadTopLevel(document->Root(), is_main_file);
    if (top.callers) callers_ = top.callers;
    for (Value& table : top.profiles) profile_tables_.push_back(std::move(table));
    policy_.files.push_back({path, *std::move(text)});
    documents_.push_back(std::move(document));
    return std::move(top.includes);
  }

  void Include(const Value& value) {
    std::string pattern = HostPath(value).value_or("");
    const bool in_home = pattern.starts_with('~');
    const bool homeless = in_home && !home_.starts_with('/');
    if (homeless) value.Fail(R"(there is no home directory for "~"; write the full path)");
    if (homeless || pattern.empty()) {
      complete_ = false;
      return;
    }
    std::string start = NormalizePath(in_home ? home_ : Dirname(value.file()));
    if (in_home) pattern = NormalizePath(start + pattern.substr(1));
    // A "[" in the name of the home or of the policy's directory is no wildcard.
    while (start != "/" && !IsWithin(pattern, start)) start = Dirname(start);
    policy_.include_patterns.push_back(pattern);
    for (const std::string& path : inputs_.Match(pattern, start.size())) {
      ReadFile(path, /*is_main_file=*/false);
    }
  }

  const LoadOptions& options_;
  std::string home_;
  std::vector<Problem>& problems_;
  TrustedFiles local_;
  PolicyInputs& inputs_;
  std::set<std::string> seen_;
  std::vector<std::unique_ptr<Document>> documents_;
  std::vector<Value> profile_tables_;
  std::optional<Value> callers_;
  bool complete_ = true;
  Policy policy_;
};

}  // namespace

absl::StatusOr<Policy> LoadPolicy(const std::string& path, const LoadOptions& options,
                                  std::vector<Problem>* problems) {
  std::vector<Problem> found;
  Policy policy;
  if (path.starts_with('/')) {
    policy = Loader(options, found).Load(path);
  } else {
    found.push_back({.file = path, .message = "the policy's path must be absolute"});
  }

  // An entry that "..." keeps is read once for each profile that has it.
  std::set<std::string> seen;
  std::erase_if(found, [&seen](const Problem& one) { return !seen.insert(one.ToString()).second; });
  const absl::Status status = Verdict(found);
  if (problems != nullptr) *problems = std::move(found);
  if (!status.ok()) return status;
  return policy;
}

gid_t ImaginedGroup(const std::string& name) {
  uint32_t id = 0;
  if (name == "root" || absl::SimpleAtoi(name, &id)) return id;
  memcpy(&id, Sha256(name).data(), sizeof(id));
  // Above the ids in common use, and below the one that means none.
  return (id | 1U << 31) & ~1U;
}

Account ImaginedUser(const std::string& name) {
  const uid_t id = ImaginedGroup(name);
  return {.uid = id,
          .gid = id,
          .name = name,
          .group_name = name,
          .home = id == 0 ? "/root" : "/home/" + name};
}

}  // namespace spawnd::policy
