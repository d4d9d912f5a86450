#include "helpers/git/user/translate.h"

#include <fnmatch.h>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/inside.h"
#include "base/paths.h"
#include "base/text.h"
#include "helpers/git/config/rules.h"
#include "helpers/git/user/allowlist.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {
namespace {

// The first of Question.files.
enum UsualFile { kSystemConfig, kXdgConfig, kHomeConfig, kXdgIgnore, kXdgAttributes, kUsualFiles };

constexpr int kMaxIncludeDepth = 10;  // Git's own.
constexpr int kMaxNamedPaths = 200;

// Git stops at a value that is no Boolean, and prints it.
Setting Complaint(const std::string& path, absl::string_view why) {
  return {"core.filemode", absl::StrCat("spawnd: ", Printable(path), " is not passed on: ", why,
                                        ". Correct that, or set git.settings = \"none\"")};
}

// Whether the absolute `pattern` could match a path in `directory`.
bool MayMatchBelow(const std::string& pattern, const std::string& directory, int flags) {
  const std::vector<std::string> wanted = absl::StrSplit(pattern, '/', absl::SkipEmpty());
  const std::vector<std::string> steps = absl::StrSplit(directory, '/', absl::SkipEmpty());
  for (size_t i = 0; i < wanted.size() && i < steps.size() && wanted[i] != "**"; ++i) {
    if (fnmatch(wanted[i].c_str(), steps[i].c_str(), flags) != 0) return false;
  }
  return true;
}

class Translator {
 public:
  using File = Question::File;

  Translator(const Question& question, const ConfigParser& parse)
      : question_(question), parse_(parse) {}

  absl::StatusOr<Translation> Run() {
    // The sandbox's own, whose place this file takes.
    Config config = {{"include.path", "/etc/gitconfig"}};
    const File& ignore = question_.files(kXdgIgnore);
    const File& attributes = question_.files(kXdgAttributes);
    if (ignore.present()) config.push_back(List("core.excludesfile", ignore));
    if (attributes.present()) config.push_back(List("core.attributesfile", attributes));
    for (const int usual : {kSystemConfig, kXdgConfig, kHomeConfig}) {
      absl::c_move(SettingsIn(question_.files(usual), 0), std::back_inserter(config));
    }
    if (!failure_.ok()) return failure_;
    result_.start = Basename(Keep(ToFile(config)));
    return std::move(result_);
  }

 private:
  // Returns its path in the sandbox.
  std::string Keep(const std::string& content) {
    const std::string name = NameFor(content);
    result_.files[name] = content;
    return JoinPath(kGitSettings, name);
  }

  // Null if the broker has yet to look at it.
  const File* Find(const std::string& path) {
    const auto found =
        absl::c_find_if(question_.files(), [&](const File& file) { return file.path() == path; });
    if (found != question_.files().end()) return &*found;
    result_.wanted.insert(path);
    return nullptr;
  }

  std::string Expanded(const std::string& text) const {
    const bool at_home =
        text.starts_with("~/") || text.starts_with("~" + Basename(question_.home()) + "/");
    return at_home ? question_.home() + text.substr(text.find('/')) : text;
  }

  bool IsShown(const std::string& path) const {
    return absl::c_any_of(question_.shown(), [&](const auto& top) { return IsWithin(path, top); });
  }

  // A worker that can write `from` must not choose which of the host's files is read. So it may
  // name only what is named like git's files, and lies where the user's own would.
  bool MayName(const File& from, const File& file, bool is_list) const {
    if (!from.workers_write()) return true;
    const std::string path = NormalizePath(file.path());
    const std::string name = Basename(path);
    const std::string directory = Dirname(path);
    if (directory == Dirname(question_.files(kXdgIgnore).path()) ||
        directory == question_.home() + "/.config/git") {
      return !is_list || IsOneOf("*ignore* *exclude* *attributes*", name);
    }
    if (!IsOneOf(is_list ? "*ignore* *attributes*" : "*gitconfig* config* *.inc", name))
      return false;
    const auto is_below = [&](const std::string& top) { return IsWithin(top, directory); };
    if (name.starts_with(".git") && (directory == question_.home() ||
                                     (!is_list && absl::c_any_of(question_.shown(), is_below))))
      return true;
    return file.workers_write() && IsWithin(file.real_path(), Dirname(from.real_path()));
  }

  static Setting NotNamed(const File& from, const File& file) {
    return Complaint(file.path(), absl::StrCat("it is named in ", Printable(from.real_path()),
                                               ", which workers can write"));
  }

  // For a file of patterns. One that the sandbox has is read there, under its covers.
  Setting List(const std::string& key, const File& file) {
    if (IsShown(file.real_path())) return {key, file.real_path()};
    if (!file.problem().empty()) return Complaint(file.path(), file.problem());
    return {key, file.present() ? Keep(file.content()) : "/dev/null"};
  }

  void AddList(const File& from, const Setting& setting, Config& config) {
    const std::string path = Expanded(setting.text());
    // A relative one is in the work tree.
    if (!path.starts_with('/')) return config.push_back(setting);
    if (path == "/dev/null" || IsShown(NormalizePath(path)))
      return config.push_back({setting.key, path});
    const File* file = Find(path);
    if (file == nullptr) return;
    config.push_back(MayName(from, *file, /*is_list=*/true) ? List(setting.key, *file)
                                                            : NotNamed(from, *file));
  }

  // The key of an include, for the sandbox, which has another home and none of the host's links.
  // None if it can hold for no repository there: other projects' identities stay out.
  std::optional<std::string> IncludeKey(const File& from, const Setting& setting) {
    const std::string condition = setting.subsection().value_or("");
    if (!IsOneOf("gitdir:* gitdir/i:*", condition))
      return ForWorker({{setting.key}}, /*strict=*/false).at(0).key;
    const std::string kind = condition.substr(0, condition.find(':') + 1);
    std::string pattern = condition.substr(kind.size());
    std::string top;
    if (pattern.starts_with("~/") || pattern.starts_with("./")) {
      top = pattern[0] == '~' ? question_.home() : Dirname(from.real_path());
      pattern.erase(0, 1);
    }
    if (!pattern.starts_with('/')) return setting.key;
    const size_t literal = pattern.rfind('/', pattern.find_first_of("*?[\\"));
    const File* directory = Find(absl::StrCat(top, pattern.substr(0, literal), "/"));
    if (directory == nullptr) return std::nullopt;
    const std::string escaped = absl::StrReplaceAll(
        absl::StripSuffix(directory->real_path(), "/"),
        {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}, {"\n", "?"}});
    pattern = escaped + pattern.substr(literal);
    const auto may_hold = [&](const std::string& shown) {
      return MayMatchBelow(pattern, shown, kind == "gitdir:" ? 0 : FNM_CASEFOLD);
    };
    if (absl::c_none_of(question_.shown(), may_hold)) return std::nullopt;
    return absl::StrCat("includeif.", kind, pattern, ".path");
  }

  void AddInclude(const File& from, const Setting& setting, int depth, Config& config) {
    const std::optional<std::string> key = IncludeKey(from, setting);
    if (!key) return;
    const File* file = Find(JoinPath(Dirname(from.path()), Expanded(setting.text())));
    if (file == nullptr) return;
    if (depth == kMaxIncludeDepth && file->present())
      return config.push_back(Complaint(file->path(), "includes go over 10 deep"));
    const Config included = MayName(from, *file, /*is_list=*/false) ? SettingsIn(*file, depth + 1)
                                                                    : Config{NotNamed(from, *file)};
    if (!included.empty()) config.push_back({*key, Keep(ToFile(included))});
  }

  // Unless a filter is required, git stages the bare file when the sandbox lacks its program.
  Config RequireFilters(const Config& theirs) {
    for (const Setting& setting : theirs) seen_.insert(setting.key);
    Config added;
    for (const Setting& setting : theirs) {
      if (!IsOneOf("filter.*.clean filter.*.process", setting.key) || setting.text().empty())
        continue;
      const std::string prefix = setting.key.substr(0, setting.key.rfind('.') + 1);
      if (seen_.contains(prefix + "required")) continue;
      added.push_back({prefix + "required", "true"});
      if (!seen_.contains(prefix + "smudge") && !seen_.contains(prefix + "process"))
        added.push_back({prefix + "smudge", "cat"});
    }
    return added;
  }

  bool IsOverridden(const Setting& setting) const {
    return IsOneOf("user author committer", setting.section()) &&
           ((setting.name() == "name" && question_.has_name()) ||
            (setting.name() == "email" && question_.has_email()));
  }

  Config SettingsIn(const File& file, int depth) {
    if (!file.present()) return {};
    if (!file.problem().empty()) return {Complaint(file.path(), file.problem())};

    const absl::StatusOr<Config> theirs = parse_(file.content());
    if (!theirs.ok()) {
      if (!absl::IsInvalidArgument(theirs.status())) failure_ = theirs.status();
      return {Complaint(file.path(), "git cannot read it")};
    }
    Config config = RequireFilters(*theirs);
    for (const Setting& setting : *theirs) {
      const bool is_list = IsOneOf("core.excludesfile core.attributesfile", setting.key);
      if ((is_list || IsInclude(setting)) && ++named_ > kMaxNamedPaths) {
        config.push_back(Complaint(file.path(), "the settings name over 200 files"));
        break;
      }
      if (is_list) {
        AddList(file, setting, config);
      } else if (IsInclude(setting)) {
        AddInclude(file, setting, depth, config);
      } else if (auto allowed = Allowed(setting, question_.strict());
                 allowed && !IsOverridden(setting)) {
        config.push_back(*std::move(allowed));
      }
    }
    return config;
  }

  const Question& question_;
  const ConfigParser& parse_;
  Translation result_;
  absl::Status failure_;
  std::set<std::string> seen_;  // The keys of the files so far.
  int named_ = 0;
};

}  // namespace

absl::StatusOr<Translation> Translate(const Question& question, const ConfigParser& parse) {
  if (question.files_size() < kUsualFiles) return absl::InternalError("the question is incomplete");
  return Translator(question, parse).Run();
}

}  // namespace spawnd::git
