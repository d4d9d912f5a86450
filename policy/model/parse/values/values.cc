#include "policy/model/parse/values/values.h"

#include <algorithm>
#include <climits>
#include <initializer_list>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/lockdown/seccomp.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/parse/table_reader.h"

namespace spawnd::policy {
namespace {

// Bounds the cost of matching each of a request's arguments.
constexpr size_t kMaxPatternWords = 256;

constexpr char kAgentRule[] =
    "SSH_AUTH_SOCK comes from ssh_agent alone; remove it here and set ssh_agent.mode";

bool IsOneOf(absl::string_view word, std::initializer_list<absl::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool LeadsUp(const std::string& normalized) { return IsWithin(normalized, ".."); }

// What follows "~" or "~/", as a relative path.
std::string BelowHome(const std::string& path) { return NormalizePath("." + path.substr(1)); }

// What is wrong with `text` as any kind of path, or null.
const char* PathFault(const std::string& text) {
  if (text.empty()) return "a path cannot be empty";
  if (text.size() >= PATH_MAX) return "a path is past the limit of 4,095 bytes";
  if (absl::StrContains(text, '\0')) return "a path cannot hold a NUL; remove it";
  if (text[0] == '$') return R"(variables are not expanded in paths; write the path, or use "~/")";
  if (text[0] == '~' && text.size() > 1 && text[1] != '/') {
    return R"("~user" is not supported; write the full path, or use "~/")";
  }
  return nullptr;
}

std::optional<std::string> PathText(const Value& value) {
  std::optional<std::string> text = value.String();
  if (!text) return std::nullopt;
  if (const char* fault = PathFault(*text)) return value.Fail(fault);
  return text;
}

// A would-be glob matches no file, and so would protect nothing.
std::optional<std::string> LiteralPathText(const Value& value) {
  std::optional<std::string> text = PathText(value);
  if (text && absl::StrContains(*text, '*')) {
    return value.Fail(R"(these are literal paths, and "*" is no wildcard here; list each path)");
  }
  return text;
}

std::optional<std::string> AnyString(const Value& value) { return value.String(); }

// `shown`, which is `word` with blanks, for a TOML string in the archive. The rest of a script
// stays, so that policies with different scripts have different hashes; but not if a blank may
// have left a part of a password, as of 'two words'.
std::string ArchivedWord(const std::string& word, absl::string_view shown) {
  const auto is_odd = [](char c) { return c == '\\' || (!absl::ascii_isprint(c) && c != '\n'); };
  if (absl::c_any_of(word, is_odd)) return kBlank;
  char quote = 0;
  for (size_t at = 0; at < shown.size(); ++at) {
    const char c = shown[at];
    const bool ends = quote != 0 ? c == quote : absl::StrContains(" \n;", c);
    if (!ends && absl::EndsWith(shown.substr(0, at), kBlank)) return kBlank;
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    }
  }
  return absl::StrReplaceAll(shown, {{"\"", "\\\""}, {"\n", "\\n"}});
}

// A program and its arguments.
std::optional<Strings> Words(const Value& value) {
  if (value.IsString() || value.IsEmptyList()) {
    return value.Fail(R"(a command is a list of words, such as ["git", "status"])");
  }
  Strings words = ListOf(value, AnyString);
  if (words.empty()) return std::nullopt;
  if (words[0].empty()) return value.Fail("a command's first word cannot be empty");
  const Strings shown = WithoutTokens(words);
  const std::vector<Value> items = value.Items();
  for (size_t i = 0; items.size() == words.size() && i < words.size(); ++i) {
    if (shown[i] != words[i]) items[i].Blank(ArchivedWord(words[i], shown[i]));
  }
  return words;
}

std::optional<std::string> Syscall(const Value& value) {
  std::optional<std::string> name = value.String();
  if (name && !IsOneOf(*name, {"@debug", "@nested"}) && !sandbox::IsSystemCall(*name)) {
    return value.Fail(R"(expected "@debug", "@nested" or the name of a Linux system call)");
  }
  return name;
}

}  // namespace

bool IsWord(absl::string_view text, absl::string_view others) {
  return !text.empty() && absl::c_all_of(text, [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(others, c);
  });
}

std::optional<int> Choice(const Value& value, std::span<const char* const> words) {
  const std::optional<std::string> text = value.IsString() ? value.String() : "";
  if (!text) return std::nullopt;
  Strings quoted;
  for (const char* word : words) {
    if (*text == word) return quoted.size();
    quoted.push_back(Quoted(word));
  }
  return value.Fail("expected " + absl::StrJoin(quoted, " or "));
}

std::optional<bool> Flag(const Value& value) { return value.Bool(); }

std::optional<std::string> Remark(const Value& value) {
  std::optional<std::string> text = value.String();
  if (text && HoldsToken(*text)) value.Blank(kBlank);
  return text;
}

void ReadAcceptances(const Value& table, std::map<std::string, std::string>& reasons) {
  for (const Value& entry : table.Entries()) {
    const std::optional<std::string> why = entry.IsString() ? Remark(entry) : "";
    if (why && absl::StripAsciiWhitespace(*why).empty()) {
      entry.Fail("expected the reason for accepting this finding, in quotes");
    }
    reasons[entry.key()] = why.value_or("");
  }
}

Strings SpawnedProfiles(const Value& list, const Reading& reading) {
  return reading.names.ProfilePatterns(list);
}

Strings SharingProfiles(const Value& list, const Reading& reading) {
  return reading.names.ProfilePatterns(list, /*defined=*/false);
}

std::optional<Account> RunAs(const Value& value, const Reading& reading) {
  return reading.names.RunAs(value);
}

std::optional<std::string> NonEmptyString(const Value& value) {
  std::optional<std::string> text = value.String();
  if (text && text->empty()) return value.Fail("cannot be empty");
  return text;
}

std::optional<std::string> GitSettings(const Value& value) {
  constexpr const char* kChoices[] = {"user", "none"};
  return Choice(value, kChoices) ? value.String() : std::nullopt;
}

std::optional<std::string> GitIdentity(const Value& value) {
  std::optional<std::string> text = value.String();
  if (text && (text->size() > 256 || text->find_first_of("<>") != std::string::npos ||
               std::ranges::any_of(*text, absl::ascii_iscntrl))) {
    return value.Fail(R"(expected one line of at most 256 bytes, with no "<" or ">")");
  }
  return text;
}

std::optional<size_t> Count(const Value& value) {
  const int64_t count = value.Integer().value_or(0);
  if (count <= 0) return value.Fail("expected a positive whole number, with no quotes");
  return count;
}

std::optional<absl::Duration> Duration(const Value& value) {
  const std::optional<std::string> text = value.IsString() ? value.String() : "";
  if (!text) return std::nullopt;
  if (const std::optional<absl::Duration> duration = ParseDuration(*text)) return duration;
  return value.Fail(R"(expected a positive duration, such as "30s", "1h30m" or "2d")");
}

std::optional<std::string> HostPath(const Value& value) {
  const std::optional<std::string> text = PathText(value);
  if (!text) return std::nullopt;
  if (text->front() != '~') return NormalizePath(JoinPath(value.directory(), *text));
  const std::string below = BelowHome(*text);
  if (LeadsUp(below)) return value.Fail(R"(".." cannot lead out of "~"; write the full path)");
  return below == "." ? "~" : "~/" + below;
}

std::optional<std::string> SearchPathEntry(const Value& value) {
  std::optional<std::string> path = HostPath(value);
  if (path && absl::StrContains(*path, ':')) {
    return value.Fail(R"(a directory in PATH cannot hold ":"; list each one by itself)");
  }
  return path;
}

std::optional<std::string> HiddenHostPath(const Value& value) {
  return LiteralPathText(value) ? HostPath(value) : std::nullopt;
}

std::optional<std::string> WorkspacePath(const Value& value) {
  return LiteralPathText(value) ? WorkspacePattern(value) : std::nullopt;
}

std::optional<std::string> WorkspacePattern(const Value& value) {
  const std::optional<std::string> text = PathText(value);
  if (!text) return std::nullopt;
  std::string path = NormalizePath(*text);
  if (text->front() == '/' || text->front() == '~' || path == "." || LeadsUp(path)) {
    return value.Fail(R"(expected a path relative to the workspace and below it, such as ".env")");
  }
  return path;
}

std::optional<std::string> SandboxPath(const Value& value, const std::string& text) {
  if (const char* fault = PathFault(text)) return value.Fail(fault);
  for (const absl::string_view step : absl::StrSplit(text, '/')) {
    if (step == "..") return value.Fail(R"(a path in the sandbox cannot hold "..")");
  }
  std::string path = text[0] == '~' ? BelowHome(text) : NormalizePath(text);
  if (path == "." || path == "/") {
    return value.Fail("cannot replace the worker's whole home or root; name a path below it");
  }
  return path;
}

std::optional<Grant> ReadGrant(const Value& value) {
  if (!value.IsTable()) return Grant{.from = HostPath(value).value_or("")};
  Grant grant;
  const bool all_known = ReadTable(value, {"from", "to", "optional"}, [&](const Value& entry) {
    if (entry.key() == "from") {
      grant.from = HostPath(entry).value_or("");
    } else if (entry.key() == "optional") {
      grant.optional = entry.Bool().value_or(false);
    } else if (const std::optional<std::string> text = entry.String()) {
      grant.to = SandboxPath(entry, *text).value_or("");
    }
  });
  if (all_known && !value.Find("from")) return value.Fail(R"(a grant needs "from")");
  return grant;
}

std::optional<Lifetime> ReadLifetime(const Value& value) {
  const std::optional<int> choice = Choice(value, kLifetimes);
  return choice ? std::optional(static_cast<Lifetime>(*choice)) : std::nullopt;
}

void ReadHomeFiles(const Value& table, std::vector<Grant>& files) {
  std::map<std::string, std::string> sources;
  for (const Value& entry : table.Entries()) {
    const std::optional<std::string> to = SandboxPath(entry, entry.key());
    if (!to) continue;
    if (to->front() == '/') {
      entry.Fail("the key must be a path relative to the worker's home");
    } else if (entry.IsTable()) {
      entry.Fail("expected a host path; a key that holds a dot goes in quotes");
    } else if (!sources.emplace(*to, HostPath(entry).value_or("")).second) {
      entry.Fail("another key names the same file; remove one");
    }
  }
  for (const Grant& inherited : files) sources.emplace(inherited.to, inherited.from);
  files.clear();
  for (const auto& [to, from] : sources) files.push_back({.from = from, .to = to});
}

void ReadLiterals(const Value& table, std::map<std::string, std::string>& variables) {
  for (const Value& entry : table.Entries()) {
    if (!CheckVariableKey(entry)) continue;
    std::string& value = variables[entry.key()];
    value = entry.String().value_or("");
    if (IsLiteralCredential(entry.key(), value)) entry.Blank(kBlank);
    if (entry.key().size() + value.size() + 2 > kMaxVariableBytes) {
      entry.Fail("past the limit of 128 KiB for one variable");
    }
  }
}

bool CheckVariableKey(const Value& entry) {
  if (IsVariableName(entry.key()) && entry.key() != kAgentVariable) return true;
  entry.FailKey(entry.key() == kAgentVariable ? kAgentRule : kVariableNameRule);
  return false;
}

std::optional<std::string> VariablePattern(const Value& value) {
  std::optional<std::string> pattern = value.String();
  if (!pattern) return std::nullopt;
  if (*pattern == kAgentVariable) return value.Fail(kAgentRule);
  if (!IsVariableName(absl::StrReplaceAll(*pattern, {{"*", "_"}}))) {
    return value.Fail(absl::StrCat(kVariableNameRule, R"(; "*" stands for any run of them)"));
  }
  return pattern;
}

std::optional<Strings> CommandPattern(const Value& value) {
  std::optional<Strings> words = Words(value);
  if (words && words->size() > kMaxPatternWords) {
    return value.Fail(absl::StrCat("a pattern is past the limit of ", kMaxPatternWords, " words"));
  }
  return words;
}

std::optional<Strings> SecretCommand(const Value& value) {
  std::optional<Strings> words = Words(value);
  if (!words || words->front().find_first_of("/~") == std::string::npos) return words;
  const Value first = value.Items().front();
  const std::optional<std::string> program = HostPath(first);
  if (!program) return std::nullopt;
  words->front() = *program;
  return words;
}

std::optional<std::string> CredentialName(const Value& value) {
  std::optional<std::string> name = value.String();
  if (name && (IsOneOf(*name, {"", ".", ".."}) || absl::StrContains(*name, '/') ||
               name->size() > NAME_MAX)) {
    return value.Fail(R"(expected a systemd credential's name: 1 to 255 bytes, with no "/", )"
                      R"(and not "." or ".."; for a path, use "file")");
  }
  return name;
}

std::optional<std::string> AllowedSyscall(const Value& value) {
  std::optional<std::string> name = Syscall(value);
  if (!name) return std::nullopt;
  if (IsOneOf(*name, {"add_key", "keyctl", "request_key"})) {
    return value.Fail(*name + " is never allowed: keyrings can hold other profiles' credentials");
  }
  if (IsOneOf(*name, {"clone3", "fsconfig", "fsmount", "fsopen", "fspick", "mount", "mount_setattr",
                      "move_mount", "open_tree", "open_tree_attr", "pivot_root", "setns", "umount",
                      "umount2", "unshare"})) {
    return value.Fail(*name +
                      R"( cannot be allowed alone; for mounts and namespaces use "@nested")");
  }
  if (IsOneOf(*name, {"clone", "ioctl", "personality", "socket", "socketpair"})) {
    return value.Fail(*name + " is already allowed, with checks on its arguments; remove it");
  }
  return name;
}

std::optional<std::string> DeniedSyscall(const Value& value) {
  std::optional<std::string> name = Syscall(value);
  if (name == "execve") return value.Fail("no command could start without execve; remove it");
  return name;
}

bool EchoesItsArguments(const Strings& command) {
  return !command.empty() && (Basename(command[0]) == "echo" || Basename(command[0]) == "printf");
}

}  // namespace spawnd::policy
