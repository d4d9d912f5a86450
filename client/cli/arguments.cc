// The only file that includes CLI11, which is slow to compile.

#include "client/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

using Words = std::vector<std::string>;

// An unset shell variable must not quietly select a default.
CLI::Option* AddPath(CLI::App& app, const std::string& name, std::string& path,
                     const std::string& type, const std::string& help) {
  return app.add_option(name, path, help)->type_name(type)->check([](const std::string& value) {
    return value.empty() ? "the path is empty" : "";
  });
}

CLI::App& AddCommand(CLI::App& parent, const std::string& name, int (*command)(const Arguments&),
                     Arguments& arguments, const std::string& help) {
  return *parent.add_subcommand(name, help)->callback([&arguments, command] {
    arguments.command = command;
  });
}

void DeclareGlobal(CLI::App& app, GlobalOptions& global) {
  app.set_version_flag("--version", "spawnctl " SPAWND_VERSION);
  CLI::Option* socket = AddPath(app, "--socket", global.socket, "PATH",
                                "The broker's socket (default: $SPAWND_SOCKET, per-user, system)");
  AddPath(app, "--policy", global.policy, "FILE", "Use this policy, in a private broker")
      ->excludes(socket);
  AddPath(app, "--state-dir", global.state_dir, "DIR", "A private broker's homes and audit log");
  app.add_flag("--json", global.json, "Report as JSON");
}

void DeclareRun(CLI::App& run, RunOptions& options) {
  run.footer("The options are followed by [--] COMMAND [ARG]...");
  run.add_option_function<std::string>(
         "-p,--profile", [&options](const std::string& name) { options.profile = name; },
         "The profile to run under")
      ->type_name("PROFILE");
  CLI::Option* cwd = AddPath(run, "-C,--cwd", options.cwd, "DIR", "Start in this directory");
  CLI::Option* workspace =
      AddPath(run, "--workspace", options.workspace, "DIR", "Mount this as the workspace");
  run.add_flag("--no-workspace", options.no_workspace, "Mount no workspace")
      ->excludes(cwd, workspace);
  run.add_option("-e,--env", options.env, "Offer a variable that env.from_caller names")
      ->type_name("NAME[=VALUE]")
      ->allow_extra_args(false);
  CLI::Option* terminal = run.add_flag("-t,--tty", options.terminal, "Use a terminal");
  run.add_flag("-T,--no-tty", options.no_terminal, "Use no terminal")->excludes(terminal);
  run.add_flag("-n,--no-stdin", options.no_input, "Give the worker /dev/null as its input");
  run.add_option_function<std::string>(
         "--timeout", [&options](const std::string& text) { options.timeout = text; },
         "End the worker after this long, such as 30s or 5m")
      ->type_name("DURATION");
  run.add_option("--keep-fd", options.keep_fds, "Relay this descriptor to the worker")
      ->type_name("N")
      ->allow_extra_args(false);
  run.add_option("--label", options.labels, "Add a claim to the audit log")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void Declare(CLI::App& app, Arguments& arguments) {
  app.fallthrough()->require_subcommand(0, 1);
  app.footer("--socket, --policy, --state-dir and --json may stand before or after a subcommand.");
  DeclareGlobal(app, arguments.global);
  DeclareRun(AddCommand(app, "run", RunCommand, arguments, "Run a command under a profile"),
             arguments.run);
  AddCommand(app, "profiles", ProfilesCommand, arguments, "List the profiles that you may use");
  AddCommand(app, "describe", DescribeCommand, arguments, "Show a profile's effective settings")
      .add_option("PROFILE", arguments.operand, "The profile's name")
      ->required();
  AddCommand(app, "ps", PsCommand, arguments, "List your running spawns")
      .add_flag("--all", arguments.all, "List every caller's; for the broker's owner");
  CLI::App& kill = AddCommand(app, "kill", KillCommand, arguments, "Signal a spawn");
  kill.add_option("ID", arguments.operand, "The spawn's id, from ps")->required();
  kill.add_option("-s,--signal", arguments.signal, "The signal's name or number (default: TERM)")
      ->type_name("NAME");
  AddCommand(app, "status", StatusCommand, arguments, "Show the broker's status");
  AddCommand(app, "reload", ReloadCommand, arguments, "Have the broker load its policy again")
      .add_flag("--stop-revoked", arguments.stop_revoked,
                "Kill the spawns that the new policy would not grant");
  CLI::App& policy = *app.add_subcommand("policy", "Examine a policy file");
  CLI::App& check =
      AddCommand(policy, "check", PolicyCheckCommand, arguments, "Report a policy's errors");
  AddPath(check, "FILE", arguments.operand, "", "Default: --policy, else the broker's default");
  check.add_flag("--system", arguments.system, "Check it as a system broker's policy");
}

bool TakesValue(const CLI::App& app, const std::string& name) {
  const CLI::Option* option = app.get_option_no_throw(name);
  if (option != nullptr) return option->get_items_expected_min() > 0;
  return app.get_parent() != nullptr && TakesValue(*app.get_parent(), name);
}

// Whether the word after `word` is the value of an option in it.
bool WantsNextWord(const CLI::App& app, const std::string& word) {
  if (word.starts_with("--")) return TakesValue(app, word);
  for (size_t i = 1; i < word.size(); ++i) {
    if (TakesValue(app, {'-', word[i]})) return i + 1 == word.size();
  }
  return false;
}

// The index of the first word from `at` on that is neither an option of `app` nor its value.
size_t SkipOptions(const CLI::App& app, const Words& words, size_t at) {
  while (at < words.size() && words[at].size() > 1 && words[at][0] == '-' && words[at] != "--") {
    at += WantsNextWord(app, words[at]) ? 2 : 1;
  }
  return std::min(at, words.size());
}

// If the subcommand is `run`, moves the worker's words to `argv`. CLI11 must not see them: it gives
// meaning to "++", to "[a,b]" and to the names of subcommands.
bool SplitRun(const CLI::App& app, Words& words, Words& argv) {
  const size_t subcommand = SkipOptions(app, words, 0);
  if (subcommand == words.size() || words[subcommand] != "run") return false;
  const size_t end = SkipOptions(*app.get_subcommand("run"), words, subcommand + 1);
  const bool separator = end < words.size() && words[end] == "--";
  argv.assign(words.begin() + end + (separator ? 1 : 0), words.end());
  words.resize(end);
  return true;
}

std::string Misuse(const Arguments& arguments) {
  const auto command = arguments.command;
  if (command == nullptr) return "name a subcommand";
  if (command == RunCommand && arguments.run.argv.empty()) return "name a command to run";
  if (arguments.global.json && (command == RunCommand || command == KillCommand)) {
    return "--json is for commands that report";
  }
  if (!arguments.global.policy.empty() && (command == PsCommand || command == KillCommand ||
                                           command == StatusCommand || command == ReloadCommand)) {
    return "this command asks a running broker, so it takes --socket and not --policy";
  }
  return "";
}

}  // namespace

std::variant<Arguments, int> ParseArguments(Words words) {
  Arguments arguments;
  CLI::App app("Runs commands under spawnd's profiles.", "spawnctl");
  Declare(app, arguments);
  const bool run = SplitRun(app, words, arguments.run.argv);
  std::reverse(words.begin(), words.end());
  std::string misuse;
  try {
    app.parse(words);
    misuse = Misuse(arguments);
  } catch (const CLI::Success& help_or_version) {
    std::ostringstream text;
    app.exit(help_or_version, text, text);
    return Report(text.str());
  } catch (const CLI::Error& error) {
    misuse = error.what();
  }
  if (misuse.empty()) return arguments;
  Complain(absl::StrCat(misuse, ". See spawnctl ", run ? "run " : "", "--help."));
  return run ? kExitRunFailed : kExitCouldNotRun;
}

}  // namespace spawnd::cli
