#include "client/cli/adopt/agent_key.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "policy/model/policy.h"

namespace spawnd::cli {
namespace {

absl::StatusOr<std::string> ReadKey(const std::string& file) {
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenRegularFile(RealPath(file)));
  ASSIGN_OR_RETURN(const std::string text, ReadAll(fd.get(), policy::kMaxVariableBytes));
  const absl::string_view key = WithoutEditorsMarks(text);
  const auto has = [key](const char* any) {
    return key.find_first_of(any) != absl::string_view::npos;
  };
  const char* fault =
      key.empty()                    ? "is empty"
      : absl::StrContains(key, '\0') ? "is in UTF-16. Save it as UTF-8"
      : has("\r\n")                  ? "has more than one line"
      : has("\"'{}")                 ? "has quotes or braces"
      : absl::StrContains(key, "KEY=") || absl::StrContains(key, "TOKEN=") ? "has a variable's name"
      : has(" \t")                                ? "has a space or tab, perhaps at its end"
      : !absl::c_all_of(key, absl::ascii_isgraph) ? "has an invisible or non-ASCII character"
                                                  : nullptr;
  if (fault == nullptr) return std::string(key);
  return absl::InvalidArgumentError(
      absl::StrCat(file, " must hold the key alone, and ", fault, "."));
}

// Plain words need no shell, and then the broker can tell which program holds the key.
absl::StatusOr<std::vector<std::string>> SplitKeyCommand(const std::string& line) {
  std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
  if (words.empty()) return absl::InvalidArgumentError("--key-command is empty.");
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(" %+,-./:=@_", c);
  };
  if (!absl::c_all_of(line, is_plain) || absl::StrContains(words[0], '=')) {
    return std::vector<std::string>{"sh", "-c", line};
  }
  if (absl::StrContains(words[0], '/')) {
    ASSIGN_OR_RETURN(words[0], AbsolutePath(words[0]));
    words[0] = NormalizePath(words[0]);
  }
  return words;
}

absl::StatusOr<const AgentKey*> KindOfKey(const Agent& agent, const std::string& variable,
                                          const std::string& key) {
  std::vector<std::string> variables;
  for (const AgentKey& kind : agent.keys) {
    if (variable.empty() ? key.starts_with(kind.prefix) : variable == kind.variable) return &kind;
    variables.push_back(kind.variable);
  }
  // A guess would send the key to a provider that did not issue it.
  return absl::InvalidArgumentError(absl::StrCat(
      variable.empty() ? "cannot tell whose key that is" : agent.name + " takes no such variable",
      ". Give --key-variable with one of ", absl::StrJoin(variables, ", "), "."));
}

}  // namespace

absl::StatusOr<std::optional<KeySource>> ChooseKey(const Agent& agent, const InitFlags& flags,
                                                   const std::string& policy,
                                                   const UserTools& tools) {
  KeySource source;
  std::string key;
  if (!flags.key_file.empty()) {
    ASSIGN_OR_RETURN(source.file, AbsolutePath(flags.key_file));
    source.file = NormalizePath(source.file);
    ASSIGN_OR_RETURN(key, ReadKey(source.file));
  } else if (flags.key_command) {
    ASSIGN_OR_RETURN(source.command, SplitKeyCommand(*flags.key_command));
    if (agent.keys.size() > 1 && flags.key_variable.empty()) {
      // The broker will run it beside the policy.
      const absl::StatusOr<UserTools::Output> output =
          tools.Run(source.command, {.directory = Dirname(policy)});
      if (output.ok() && output->succeeded) key = output->out;
    }
  } else if (flags.key_variable.empty()) {
    return std::nullopt;
  } else {
    return absl::InvalidArgumentError("--key-variable needs --key-file or --key-command.");
  }
  ASSIGN_OR_RETURN(source.kind, KindOfKey(agent, flags.key_variable, key));
  return source;
}

}  // namespace spawnd::cli
