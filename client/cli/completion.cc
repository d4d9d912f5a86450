// spawnctl completion: the shells' scripts, and the answers to their questions.

#include "client/cli/completion.h"

#include <unistd.h>

#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/approve/show.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/every_broker.h"
#include "policy/model/parse/load.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {
namespace {

constexpr char kBash[] = R"sh(# bash completion for spawnctl
_spawnctl() {
  local line=${COMP_LINE:0:COMP_POINT} i rest
  local -a typed=() starts=() answer=()
  # bash also splits words at "=" and ":". Put them together again.
  for ((i = 0; i <= COMP_CWORD; i++)); do
    rest=${line#"${line%%[![:space:]]*}"}
    if ((i == 0)) || [[ $rest != "$line" ]]; then
      typed+=("")
      starts+=("$i")
    fi
    typed[-1]+=${rest:0:${#COMP_WORDS[i]}}
    line=${rest:${#COMP_WORDS[i]}}
  done
  typed=("${typed[@]#[\"\']}")
  typed=("${typed[@]%[\"\']}")
  mapfile -t answer < <("${typed[0]/#\~\//$HOME/}" __complete "${typed[@]:1}" 2>/dev/null)
  COMPREPLY=()
  case ${answer[0]-} in
    choices)
      answer=("${answer[@]:1}")
      COMPREPLY=("${answer[@]%%$'\t'*}")
      ;;
    files) compopt -o default ;;
    directories) compopt -o dirnames ;;
    command\ *)
      i=${answer[0]#command }
      if declare -F _command_offset >/dev/null; then
        _command_offset "${starts[i]}"
      elif ((i == ${#typed[@]} - 1)); then
        compopt -o filenames
        mapfile -t COMPREPLY < <(compgen -c -- "${typed[i]}")
      else
        compopt -o default
      fi
      ;;
  esac
}
complete -F _spawnctl spawnctl
)sh";

constexpr char kZsh[] = R"sh(#compdef spawnctl
_spawnctl() {
  local -a answer choices
  local program=${${(Q)words[1]}/#\~\//$HOME/}
  answer=("${(@f)$($program __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  [[ $answer[1] == command* ]] || compset -P 1 '--*='
  case $answer[1] in
    choices)
      choices=(${${answer[2,-1]%$'\t'}/$'\t'/:})
      _describe spawnctl choices
      ;;
    files) _files ;;
    directories) _files -/ ;;
    command\ *)
      local -i start=${answer[1]#command }
      shift $start words
      (( CURRENT -= start ))
      _normal
      ;;
  esac
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
  _spawnctl "$@"
else
  compdef _spawnctl spawnctl
fi
)sh";

constexpr char kFish[] = R"sh(# fish completion for spawnctl
function __spawnctl_complete
    set -l typed (commandline -opc)
    set -l current (commandline -ct)
    set -l program (string replace -r -- '^~/' $HOME/ $typed[1])
    set -e typed[1]
    set -l answer ($program __complete $typed "$current" 2>/dev/null)
    set -l option (string match -r -- '^--[^=]*=' "$current")
    set -l value (string replace -r -- '^--[^=]*=' '' "$current")
    switch "$answer[1]"
        case choices
            set -e answer[1]
            string join \n -- "$option"$answer
        case files
            string join \n -- "$option"(__fish_complete_path "$value")
        case directories
            string join \n -- "$option"(__fish_complete_directories "$value")
        case 'command *'
            set -l start (string replace 'command ' '' $answer[1])
            set -l words (string escape -- $typed) "$current"
            complete -C (string join ' ' -- $words[$start..-1])
    end
end
complete -c spawnctl -f -a '(__spawnctl_complete)'
)sh";

// A broker that hangs must not hang the shell.
constexpr unsigned kPatienceSeconds = 3;

using Choices = std::vector<Completion::Choice>;

// The shell has not expanded what was typed.
std::string ExpandHome(const std::string& path) {
  return path.starts_with("~/") ? HomeDirectory() + path.substr(1) : path;
}

absl::StatusOr<policy::Policy> PrivatePolicy(const GlobalOptions& global) {
  ASSIGN_OR_RETURN(const std::string path, PrivatePolicyPath(global));
  if (path.empty()) return policy::BuiltinPolicy();
  return policy::LoadPolicy(path, {.owner = geteuid(), .home = HomeDirectory()});
}

// It starts no private broker, which would create a state directory.
absl::StatusOr<Choices> ProfileChoices(GlobalOptions global) {
  alarm(kPatienceSeconds);
  global.socket = ExpandHome(global.socket);
  global.policy = ExpandHome(global.policy);
  Choices choices;
  const absl::StatusOr<Client> client =
      global.policy.empty() ? ConnectToRunning(global) : absl::NotFoundError("");
  if (absl::IsNotFound(client.status())) {
    ASSIGN_OR_RETURN(const policy::Policy loaded, PrivatePolicy(global));
    for (const auto& [name, profile] : loaded.profiles) {
      choices.push_back({name, profile.description});
    }
    return choices;
  }
  RETURN_IF_ERROR(client.status());
  ASSIGN_OR_RETURN(const v1::DescribeResponse response, client->Describe());
  for (const v1::Profile& profile : response.profiles()) {
    choices.push_back({profile.name(), profile.description()});
  }
  return choices;
}

absl::StatusOr<Choices> SpawnChoices(GlobalOptions global, bool detached) {
  alarm(kPatienceSeconds);
  global.socket = ExpandHome(global.socket);
  ASSIGN_OR_RETURN(const Client client, ConnectToRunning(global));
  ASSIGN_OR_RETURN(v1::ListResponse list, client.List());
  if (detached) list.mutable_spawns()->MergeFrom(list.finished());
  Choices choices;
  for (const v1::SpawnInfo& spawn : list.spawns()) {
    if (detached && !spawn.detached()) continue;
    choices.push_back({spawn.spawn_id(), absl::StrJoin(spawn.argv(), " ")});
  }
  return choices;
}

Choices QuestionChoices(GlobalOptions global) {
  alarm(kPatienceSeconds);
  global.socket = ExpandHome(global.socket);
  Choices choices;
  AskEveryBroker(global, [&](const Client& client, const std::string&) {
    ASSIGN_OR_RETURN(const v1::ListResponse list, client.List());
    for (const v1::Approval& question : list.approvals()) {
      if (question.may_answer()) choices.push_back({question.id(), QuestionSummary(question)});
    }
    return absl::OkStatus();
  }).IgnoreError();
  return choices;
}

}  // namespace

int ReportCompletion(Completion completion) {
  switch (completion.kind) {
    case Completion::Kind::kFiles:
      return Report("files\n");
    case Completion::Kind::kDirectories:
      return Report("directories\n");
    case Completion::Kind::kCommand:
      return Report(absl::StrCat("command ", completion.command_start + 1, "\n"));
    case Completion::Kind::kProfiles:
      completion.choices = ProfileChoices(completion.global).value_or(Choices());
      break;
    case Completion::Kind::kRunning:
    case Completion::Kind::kDetached:
      completion.choices =
          SpawnChoices(completion.global, completion.kind == Completion::Kind::kDetached)
              .value_or(Choices());
      break;
    case Completion::Kind::kQuestions:
      completion.choices = QuestionChoices(completion.global);
      break;
    case Completion::Kind::kChoices:
      break;
  }
  std::string text = "choices\n";
  for (const Completion::Choice& choice : completion.choices) {
    if (!choice.word.starts_with(completion.typed)) continue;
    absl::StrAppend(&text, Printable(choice.word), "\t", Printable(choice.help), "\n");
  }
  return Report(text);
}

int CompletionCommand(const Arguments& arguments) {
  if (arguments.operand == "bash") return Report(kBash);
  return Report(arguments.operand == "zsh" ? kZsh : kFish);
}

}  // namespace spawnd::cli
