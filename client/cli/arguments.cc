// The only file that includes CLI11, which is slow to compile.

#include "client/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/completion.h"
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

CLI::Option* AddText(CLI::App& app, const std::string& name, std::optional<std::string>& text,
                     const std::string& type, const std::string& help) {
  return app
      .add_option_function<std::string>(
          name, [&text](const std::string& given) { text = given; }, help)
      ->type_name(type);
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
  CLI::Option* detach =
      run.add_flag("-d,--detach", options.detach, "Print the spawn's id, and leave it running");
  CLI::Option* sandbox = AddText(run, "--sandbox", options.sandbox, "NAME",
                                 "Run in this named sandbox, which is created on first use");
  run.add_flag("--replace", options.replace,
               "If that sandbox does not fit, end its processes and make a new one")
      ->needs(sandbox);
  AddText(run, "--sandbox-id", options.sandbox_id, "ID",
          "Run only if that sandbox still has this id")
      ->needs(sandbox);
  AddPath(run, "-C,--cwd", options.cwd, "DIR", "Start in this directory of the host or sandbox");
  CLI::Option* workspace =
      AddPath(run, "--workspace", options.workspace, "DIR", "Mount this as the workspace");
  run.add_flag("--no-workspace", options.no_workspace, "Mount no workspace")->excludes(workspace);
  run.add_option("--add-dir", options.add_dirs,
                 "Mount this directory too, as a workspace; with :ro, read-only")
      ->type_name("DIR[:ro]")
      ->allow_extra_args(false);
  run.add_flag("--read-only", options.read_only, "Make its workspace and grants read-only");
  CLI::Option* no_network = run.add_flag("--no-network", options.no_network, "Give it no network");
  run.add_flag("--no-agent", options.no_agent, "Give it no ssh-agent");
  CLI::Option* no_secrets = run.add_flag("--no-secrets", options.no_secrets, "Give it no secret");
  run.add_option("--only-host", options.only_hosts, "Of the profile's hosts, reach only these")
      ->type_name("HOST[:PORT]")
      ->allow_extra_args(false)
      ->excludes(no_network);
  run.add_option("--only-secret", options.only_secrets, "Of the profile's secrets, give only these")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->excludes(no_secrets);
  run.add_option("-e,--env", options.env, "Offer a variable that env.from_caller names")
      ->type_name("NAME[=VALUE]")
      ->allow_extra_args(false);
  CLI::Option* terminal = run.add_flag("-t,--tty", options.terminal, "Use a terminal");
  run.add_flag("-T,--no-tty", options.no_terminal, "Use no terminal")->excludes(terminal);
  CLI::Option* no_input =
      run.add_flag("-n,--no-stdin", options.no_input, "Give the worker /dev/null as its input");
  run.add_flag("-i,--stdin", options.pass_input,
               "With --detach, send all of the input before leaving")
      ->needs(detach)
      ->excludes(no_input);
  AddText(run, "--timeout", options.timeout, "DURATION",
          "End the worker after this long, such as 30s or 5m");
  AddText(run, "--start-timeout", options.start_timeout, "DURATION",
          "Fail unless it has started within this time");
  AddText(run, "--grace", options.grace, "DURATION",
          "When it is ended, the time from TERM to KILL (default: 2s)");
  run.add_option("--keep-fd", options.keep_fds, "Relay this descriptor to the worker")
      ->type_name("N")
      ->allow_extra_args(false)
      ->excludes(detach);
  run.add_option("--publish", options.publish,
                 "Put a sandbox's port on the host's loopback; 0:PORT picks a free one")
      ->type_name("[HOST_PORT:]PORT")
      ->allow_extra_args(false);
  run.add_option("--label", options.labels, "Add a claim to the audit log")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void AddRepeated(CLI::App& app, const std::string& name, Words& words, const std::string& type,
                 const std::string& help) {
  app.add_option(name, words, help)->type_name(type)->allow_extra_args(false);
}

void DeclarePolicy(CLI::App& policy, Arguments& arguments) {
  ReviewFlags& review = arguments.review;
  PolicyFlags& flags = arguments.policy;
  const auto add = [&](const char* name, int (*run)(const Arguments&),
                       const char* help) -> CLI::App& {
    CLI::App& command = AddCommand(policy, name, run, arguments, help);
    command.add_flag("--system", review.system, "Take it for a system broker's policy");
    if (run == PolicyVerifyCommand) return command;
    command.add_flag("--offline", review.offline,
                     "Look at no user, home or source of this machine");
    command.add_option("--as", review.user, "Judge it for this caller")->type_name("USER");
    command
        .add_option_function<std::string>(
            "--groups",
            [&review](const std::string& list) {
              review.groups = Words(absl::StrSplit(list, ',', absl::SkipEmpty()));
            },
            "The caller's groups")
        ->type_name("GROUP,...");
    AddPath(command, "--home", review.home, "DIR", "The caller's home");
    if (run != PolicyDiffCommand && run != PolicyWhoCanCommand)
      AddPath(command, "--ceiling", review.ceiling, "FILE",
              "Judge it by this ceiling, not the machine's");
    return command;
  };
  const auto add_profile = [&](CLI::App& command) {
    command.add_option("PROFILE", arguments.operand, "The profile's name")->required();
    AddPath(command, "-C,--cwd", flags.cwd, "DIR", "For a command that starts in this directory");
    AddPath(command, "--workspace", flags.workspace, "DIR", "For a command with this workspace");
  };
  constexpr char kDefaultFile[] = "Default: --policy, else the broker's default";

  CLI::App& check = add("check", PolicyCheckCommand, "Report a policy's errors and risks");
  AddPath(check, "FILE", arguments.operand, "", kDefaultFile);
  check.add_flag("--sarif", flags.sarif, "Report as SARIF");
  check.add_option("--fail-on", flags.fail_on, "Exit 1 from this level up (default: medium)")
      ->type_name("LEVEL")
      ->transform(CLI::IsMember({"error", "high", "medium", "low"}));

  CLI::App& explain = add("explain", PolicyExplainCommand, "Show what is in force, and from where");
  add_profile(explain);
  AddText(explain, "--variable", flags.variable, "NAME", "Whether a worker gets this variable");
  AddText(explain, "--path", flags.path, "PATH", "Whether it can read or write this host path");
  AddText(explain, "--host", flags.host, "HOST[:PORT]", "Whether it can reach this host");
  AddText(explain, "--request", flags.request, "'METHOD HOST/PATH'",
          "Whether it can make this request with its secrets");
  explain.footer("To ask whether it may run a command, end with --command PROGRAM [ARG]...");

  CLI::App& who = add("who-can", PolicyWhoCanCommand, "List who has a route to a secret");
  who.add_option("SECRET", arguments.operand, "Its id, name, source path or key fingerprint")
      ->required();
  CLI::Option* at =
      AddText(who, "--at", flags.at, "TIME", "Under the policy that the audit log has for then");
  AddText(who, "--since", arguments.audit.since, "TIME", "Under each one from then on")
      ->excludes(at);
  AddText(who, "--until", arguments.audit.until, "TIME", "Under each one up to then")->excludes(at);
  AddRepeated(who, "--dir", arguments.audit.directories, "DIR", "With a time, read the log here");

  CLI::App& diff = add("diff", PolicyDiffCommand, "Show how access differs between two policies");
  AddPath(diff, "OLD", arguments.operand, "FILE", "The policy before")->required();
  AddPath(diff, "NEW", flags.new_file, "FILE", "The policy after")->required();

  add_profile(add("verify", PolicyVerifyCommand, "Compare a real sandbox with what explain says"));
  AddPath(add("report", PolicyReportCommand, "Print a page of HTML about a policy"), "FILE",
          arguments.operand, "", kDefaultFile);
}

void DeclareInit(CLI::App& init, Arguments& arguments) {
  CLI::Option* agent =
      init.add_option("--agent", arguments.operand, "Add a profile for this program")
          ->type_name("NAME")
          ->check(CLI::IsMember({"claude", "codex", "gemini", "opencode"}));
  InitFlags& flags = arguments.init;
  init.add_option("--name", flags.name, "The profile's name, for a second account")
      ->type_name("NAME")
      ->needs(agent);
  CLI::Option* file =
      AddPath(init, "--key-file", flags.key_file, "FILE", "Its API key. Default: it logs in")
          ->needs(agent);
  init.add_option("--key-command", flags.key_command, "A command that prints its API key")
      ->type_name("CMD")
      ->needs(agent)
      ->excludes(file);
  init.add_option("--key-variable", flags.key_variable,
                  "The key's variable. Default: by its prefix")
      ->type_name("NAME")
      ->needs(agent);
}

void DeclareAudit(CLI::App& audit, Arguments& arguments) {
  AuditFlags& flags = arguments.audit;
  const auto add = [&](const char* name, int (*run)(const Arguments&),
                       const char* help) -> CLI::App& {
    CLI::App& command = AddCommand(audit, name, run, arguments, help);
    command
        .add_option("DIR", flags.directories, "Logs, or directories that hold them at any depth")
        ->type_name("");
    command.add_flag("--system", arguments.review.system, "Read the system broker's log");
    return command;
  };
  CLI::App& tail = add("tail", AuditTailCommand, "Show the latest records");
  tail.add_option("-n,--lines", flags.lines, "How many (default: 10)")->type_name("N");
  tail.add_flag("-f,--follow", flags.follow, "Go on as records are written");
  AddPath(tail, "--cursor-file", flags.cursor_file, "FILE",
          "Print all that follows the place kept in this file, and keep the new place there");

  CLI::App& query = add("query", AuditQueryCommand, "Show the records that match");
  AddRepeated(query, "--secret", flags.secrets, "SECRET",
              "By id, name, source path or fingerprint");
  AddRepeated(query, "-p,--profile", flags.profiles, "PROFILE", "By profile, or a pattern with *");
  AddRepeated(query, "--caller", flags.callers, "USER", "By user, uid or parent spawn");
  AddRepeated(query, "--label", flags.labels, "KEY[=VALUE]", "By label");
  AddRepeated(query, "--event", flags.events, "EVENT", "By kind of record");
  AddText(query, "--since", flags.since, "TIME", "From this time, date or age on");
  AddText(query, "--until", flags.until, "TIME", "Up to this time, date or age");

  AddRepeated(add("verify", AuditVerifyCommand, "Check the log's chain of hashes"), "--head",
              flags.heads, "HASH", "The log must hold this head, as the journal has it");

  CLI::App& readers = AddCommand(audit, "readers", AuditReadersCommand, arguments,
                                 "As root, let a group read the system broker's log");
  readers.add_flag("--none", flags.no_readers, "Let no group read it")
      ->excludes(readers.add_option("GROUP", arguments.operand,
                                    "Its name or number. Without one, show it"));
}

void RequireProfile(CLI::App& command, std::string& profile, const std::string& help) {
  command.add_option("-p,--profile", profile, help)->type_name("PROFILE")->required();
}

void DeclareAllow(CLI::App& app, Arguments& arguments) {
  CLI::App& allow = AddCommand(app, "allow", AllowCommand, arguments,
                               "Add hosts, registries or toolchains to a profile");
  RequireProfile(allow, arguments.profile, "The profile to widen");
  allow
      .add_option("HOST", arguments.allow.hosts,
                  "HOST[:PORT], or one of " + absl::StrJoin(kPresets, " "))
      ->type_name("");
  allow.add_option("--tool", arguments.allow.tools, "Grant your own installation of this")
      ->type_name("NAME")
      ->check(CLI::IsMember(Words(std::begin(kToolchains), std::end(kToolchains))))
      ->allow_extra_args(false);

  CLI::App& denials = AddCommand(app, "denials", DenialsCommand, arguments,
                                 "List recent refusals, and what would allow each");
  denials.add_option("-p,--profile", arguments.profile, "Only this profile's")
      ->type_name("PROFILE");
  AddText(denials, "--since", arguments.audit.since, "TIME",
          "From this time, date or age on (default: 1d)");
}

void DeclareApprovals(CLI::App& app, Arguments& arguments) {
  ApprovalFlags& flags = arguments.approval;
  AddCommand(app, "approvals", ApprovalsCommand, arguments, "List what is waiting for approval")
      .add_flag("--watch", flags.watch,
                "Go on as questions come; on a terminal, answer them there");
  const auto add = [&](const char* name, int (*run)(const Arguments&),
                       const char* help) -> CLI::App& {
    CLI::App& command = AddCommand(app, name, run, arguments, help);
    command.add_option("ID", arguments.operand, "The question's id, from approvals")->required();
    return command;
  };
  CLI::App& approve = add("approve", ApproveCommand, "Let a spawn, a host or a request go ahead");
  CLI::Option* once =
      approve.add_flag("--once", flags.once, "For one use (default, but for a host)");
  approve.add_flag("--keep", flags.keep, "For the life of the sandbox that asks")->excludes(once);
  add("reject", RejectCommand, "Refuse a spawn, a host or a request");
}

// The commands for what the broker keeps between spawns.
void DeclareKept(CLI::App& app, Arguments& arguments) {
  CLI::App& share = AddCommand(app, "share", ShareCommand, arguments,
                               "Let a profile work in a project that others have written");
  RequireProfile(share, arguments.profile, "The profile that is to accept their writes");
  AddPath(share, "DIR", arguments.operand, "", "In the project. Default: the current directory");

  CLI::App& home = *app.add_subcommand("home", "Manage the profiles' kept homes");
  AddCommand(home, "list", HomeListCommand, arguments, "List your homes, and those set aside");
  RequireProfile(AddCommand(home, "reset", HomeResetCommand, arguments,
                            "Set a home aside, so that the next spawn gets an empty one"),
                 arguments.profile, "Whose home");
  RequireProfile(AddCommand(home, "restore", HomeRestoreCommand, arguments,
                            "Bring back the home that was set aside last"),
                 arguments.profile, "Whose home");

  AddCommand(app, "logins", LoginsCommand, arguments,
             "List the logins that the broker keeps for you")
      .add_option("-p,--profile", arguments.profile, "Only this profile's")
      ->type_name("PROFILE");
  CLI::App& logout = AddCommand(app, "logout", LogoutCommand, arguments,
                                "Forget a stored login, so that a worker can make another");
  RequireProfile(logout, arguments.profile, "Whose login");
  logout.add_option("NAME", arguments.operand, "Its name, from logins")->required();

  CLI::App& guard = *app.add_subcommand("guard", "Review what the git guard has set aside");
  AddCommand(guard, "list", GuardListCommand, arguments, "Show each item, and how it begins");
  AddCommand(guard, "restore", GuardRestoreCommand, arguments,
             "Put an item back, where your own git may run it")
      .add_option("ID", arguments.operand, "The item's id, from guard list")
      ->required();
}

void DeclareSpawnCommands(CLI::App& app, Arguments& arguments) {
  SpawnFlags& flags = arguments.spawn;
  const auto add = [&](const char* name, int (*run)(const Arguments&),
                       const char* help) -> CLI::App& {
    CLI::App& command = AddCommand(app, name, run, arguments, help);
    command.add_option("ID", arguments.operand, "The spawn's id, from run --detach or ps")
        ->required();
    return command;
  };
  CLI::App& attach = add("attach", AttachCommand, "Join a detached spawn; Ctrl-] then d leaves it");
  CLI::Option* no_input = attach.add_flag("-n,--no-stdin", flags.no_input, "Read no input");
  attach.add_flag("--close-stdin", flags.close_input, "When the input ends, end the worker's too")
      ->excludes(no_input);
  add("logs", LogsCommand, "Print the last 4 MiB of a detached spawn's output")
      .add_flag("-f,--follow", flags.follow, "Go on until it ends");
  add("wait", WaitCommand, "Wait for a detached spawn, and exit as run would have");
  AddCommand(app, "watch", WatchCommand, arguments, "Print your spawns' events as they happen");

  CLI::App& kill = add("kill", KillCommand, "Signal a spawn");
  kill.add_option("-s,--signal", arguments.signal, "The signal's name or number (default: TERM)")
      ->type_name("NAME");
  kill.add_flag("--tree", flags.tree, "Signal every process of the command");
  AddText(kill, "--grace", flags.grace, "DURATION",
          "Send KILL to what is left of it after this long");
}

// All that `run` needs, which is apart because declaring the rest would delay each command.
void DeclareFirst(CLI::App& app, Arguments& arguments) {
  app.fallthrough()->require_subcommand(0, 1);
  app.footer("--socket, --policy, --state-dir and --json may stand before or after a subcommand.");
  DeclareGlobal(app, arguments.global);
  DeclareRun(AddCommand(app, "run", RunCommand, arguments, "Run a command under a profile"),
             arguments.run);
}

void DeclareRest(CLI::App& app, Arguments& arguments) {
  AddCommand(app, "profiles", ProfilesCommand, arguments, "List the profiles that you may use");
  AddCommand(app, "describe", DescribeCommand, arguments, "Show a profile's effective settings")
      .add_option("PROFILE", arguments.operand, "The profile's name")
      ->required();
  AddCommand(app, "ps", PsCommand, arguments, "List your running spawns and named sandboxes")
      .add_flag("--all", arguments.all, "List every caller's; for the broker's owner");
  DeclareSpawnCommands(app, arguments);
  CLI::App& stop = AddCommand(app, "stop", StopCommand, arguments, "End a named sandbox");
  RequireProfile(stop, arguments.profile, "The profile that it runs under");
  stop.add_option("NAME", arguments.operand, "The sandbox's name, from ps")->required();
  AddCommand(app, "status", StatusCommand, arguments, "Show the broker's status");
  AddCommand(app, "reload", ReloadCommand, arguments, "Have the broker load its policy again")
      .add_flag("--stop-revoked", arguments.stop_revoked,
                "Kill the spawns that the new policy would not grant");
  DeclareApprovals(app, arguments);
  DeclareKept(app, arguments);
  DeclareAllow(app, arguments);
  DeclarePolicy(*app.add_subcommand("policy", "Examine a policy file"), arguments);
  DeclareAudit(*app.add_subcommand("audit", "Read the audit log"), arguments);
  DeclareInit(AddCommand(app, "init", InitCommand, arguments,
                         "Write a first policy, or add a coding agent's profile"),
              arguments);
  CLI::App& import = *app.add_subcommand("import", "Print a policy for another tool's settings");
  AddPath(AddCommand(import, "hermes", ImportHermesCommand, arguments, "From Hermes Agent"), "DIR",
          arguments.operand, "", "Default: $HERMES_HOME, else ~/.hermes");
  AddCommand(app, "doctor", DoctorCommand, arguments,
             "Try spawning, and name the fix for what fails")
      .add_option("-p,--profile", arguments.profiles,
                  "Try only this profile, even if it may prompt")
      ->type_name("PROFILE")
      ->allow_extra_args(false);
  AddCommand(app, "completion", CompletionCommand, arguments, "Print a shell's completion script")
      .add_option("SHELL", arguments.operand, "The shell")
      ->type_name("")
      ->check(CLI::IsMember({"bash", "zsh", "fish"}))
      ->required();
}

// The option `name` of `app` or of its parents, if it takes a value.
const CLI::Option* ValueOption(const CLI::App& app, const std::string& name) {
  const CLI::Option* option = app.get_option_no_throw(name);
  if (option != nullptr) return option->get_items_expected_min() > 0 ? option : nullptr;
  return app.get_parent() != nullptr ? ValueOption(*app.get_parent(), name) : nullptr;
}

// The option in `word` whose value is the next word, if there is one.
const CLI::Option* WantsNextWord(const CLI::App& app, const std::string& word) {
  if (word.starts_with("--")) return ValueOption(app, word);
  for (size_t i = 1; i < word.size(); ++i) {
    const CLI::Option* option = ValueOption(app, {'-', word[i]});
    if (option != nullptr) return i + 1 == word.size() ? option : nullptr;
  }
  return nullptr;
}

// The index of the first word from `at` on that is neither an option of `app` nor its value.
size_t SkipOptions(const CLI::App& app, const Words& words, size_t at) {
  while (at < words.size() && words[at].size() > 1 && words[at][0] == '-' && words[at] != "--") {
    at += WantsNextWord(app, words[at]) != nullptr ? 2 : 1;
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

// The same for what follows `policy explain`'s --command.
bool SplitCommand(Words& words, Words& command) {
  const auto explain = std::find(words.begin(), words.end(), "explain");
  const auto start = std::find_if(explain, words.end(), [](const std::string& word) {
    return word == "--command" || word == "--";
  });
  if (start == words.end()) return true;
  const bool separated = start + 1 != words.end() && start[0] != "--" && start[1] == "--";
  command.assign(start + (separated ? 2 : 1), words.end());
  words.erase(start, words.end());
  return !command.empty();
}

// Goes by what the help shows for the value: PROFILE, DIR, FILE, PATH or {a,b}.
Completion CompleteValue(const CLI::Option& option, const std::string& typed) {
  const std::string type = option.get_positional() ? option.get_name() : option.get_type_name();
  Completion completion = {.typed = typed};
  if (type == "PROFILE") completion.kind = Completion::Kind::kProfiles;
  if (type == "DIR") completion.kind = Completion::Kind::kDirectories;
  if (type == "FILE" || type == "PATH") completion.kind = Completion::Kind::kFiles;
  if (const std::string set = option.get_type_name(); set.ends_with('}')) {
    const Words members = absl::StrSplit(set, absl::ByAnyChar(":{,}"), absl::SkipEmpty());
    for (const std::string& member : members) completion.choices.push_back({member});
  }
  return completion;
}

Completion CompleteOption(const CLI::App& app, const std::string& typed) {
  if (const size_t equals = typed.find('='); equals != std::string::npos) {
    const CLI::Option* option = ValueOption(app, typed.substr(0, equals));
    return option != nullptr ? CompleteValue(*option, typed.substr(equals + 1)) : Completion();
  }
  Completion completion = {.typed = typed};
  for (const CLI::App* level = &app; level != nullptr; level = level->get_parent()) {
    for (const CLI::Option* option : level->get_options()) {
      if (level != &app && option == level->get_help_ptr()) continue;
      const std::string& help = option->get_description();
      for (const auto& name : option->get_lnames())
        completion.choices.push_back({"--" + name, help});
      for (const auto& name : option->get_snames())
        completion.choices.push_back({"-" + name, help});
    }
  }
  return completion;
}

Completion CompleteOperand(const CLI::App& app, const std::string& typed) {
  const std::string& name = app.get_name();
  if (name == "kill") return {.kind = Completion::Kind::kRunning, .typed = typed};
  if (name == "approve" || name == "reject")
    return {.kind = Completion::Kind::kQuestions, .typed = typed};
  if (name == "attach" || name == "logs" || name == "wait") {
    return {.kind = Completion::Kind::kDetached, .typed = typed};
  }
  if (name == "allow") {
    Completion completion = {.typed = typed};
    for (const char* preset : kPresets) completion.choices.push_back({preset});
    return completion;
  }
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) return CompleteValue(*option, typed);
  }
  Completion completion = {.typed = typed};
  for (const CLI::App* command : app.get_subcommands(nullptr)) {
    completion.choices.push_back({command->get_name(), command->get_description()});
  }
  return completion;
}

// What may stand in the last of `words`, of which those from `at` on belong to `app`.
Completion Complete(const CLI::App& app, const Words& words, size_t at, bool has_operand = false) {
  const std::string& word = words[at];
  const size_t left = words.size() - at - 1;
  if (word.starts_with('-') && (left == 0 || word != "--")) {
    if (left == 0) return CompleteOption(app, word);
    const CLI::Option* option = WantsNextWord(app, word);
    if (option != nullptr && left == 1) return CompleteValue(*option, words.back());
    return Complete(app, words, at + (option != nullptr ? 2 : 1), has_operand);
  }
  if (app.get_name() == "run") {
    return {.kind = Completion::Kind::kCommand, .command_start = word == "--" ? at + 1 : at};
  }
  const bool takes_more = !has_operand || app.get_name() == "allow";
  if (left == 0) return takes_more ? CompleteOperand(app, word) : Completion();
  for (const CLI::App* command : app.get_subcommands(nullptr)) {
    if (command->get_name() == word) return Complete(*command, words, at + 1);
  }
  return Complete(app, words, at + 1, has_operand || word != "--");
}

// The value that `words` give the long option `name`, or "".
std::string TypedValue(const Words& words, const std::string& name) {
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (words[i] == name) return words[i + 1];
    if (words[i].starts_with(name + "=")) return words[i].substr(name.size() + 1);
  }
  return "";
}

int AnswerShell(const CLI::App& app, const Words& words) {
  Completion completion = Complete(app, words, 0);
  completion.global = {.socket = TypedValue(words, "--socket"),
                       .policy = TypedValue(words, "--policy")};
  return ReportCompletion(std::move(completion));
}

std::string Misuse(const Arguments& arguments) {
  const auto command = arguments.command;
  if (command == nullptr) return "name a subcommand";
  if (command == RunCommand && arguments.run.argv.empty()) return "name a command to run";
  if (command == AllowCommand && arguments.allow.hosts.empty() && arguments.allow.tools.empty()) {
    return "name a host, a registry such as @npm, or a --tool";
  }
  if (std::count(arguments.profiles.begin(), arguments.profiles.end(), "") > 0) {
    return "the profile name \"\" is empty";
  }
  const bool joins = command == AttachCommand || command == LogsCommand || command == WaitCommand;
  if (arguments.global.json &&
      (command == RunCommand || joins || command == KillCommand || command == StopCommand ||
       command == CompletionCommand || command == PolicyReportCommand || command == InitCommand ||
       command == ImportHermesCommand || arguments.policy.sarif)) {
    return "--json is for commands that report, and have no other format";
  }
  if (!arguments.global.policy.empty() &&
      (joins || command == ApprovalsCommand || command == ApproveCommand ||
       command == RejectCommand || command == WatchCommand || command == PsCommand ||
       command == KillCommand || command == StopCommand || command == StatusCommand ||
       command == ReloadCommand)) {
    return "this command asks a running broker, so it takes --socket and not --policy";
  }
  return "";
}

}  // namespace

std::variant<Arguments, int> ParseArguments(Words words) {
  Arguments arguments;
  CLI::App app("Runs commands under spawnd's profiles.", "spawnctl");
  DeclareFirst(app, arguments);
  const bool run = SplitRun(app, words, arguments.run.argv);
  if (!run) DeclareRest(app, arguments);
  if (words.size() > 1 && words[0] == kCompleteWord) {
    return AnswerShell(app, {words.begin() + 1, words.end()});
  }
  const bool whole = run || SplitCommand(words, arguments.policy.command);
  std::reverse(words.begin(), words.end());
  std::string misuse;
  try {
    app.parse(words);
    misuse = whole ? Misuse(arguments) : "name a command after --command";
  } catch (const CLI::Success& help_or_version) {
    std::ostringstream text;
    app.exit(help_or_version, text, text);
    return Report(text.str());
  } catch (const CLI::Error& error) {
    misuse = error.what();
  }
  if (misuse.empty()) return arguments;
  Complain(absl::StrCat(misuse, ". See spawnctl ", run ? "run " : "", "--help."));
  // These pass on the worker's exit code, which could be 2.
  const bool stands_in = run || app.got_subcommand("attach") || app.got_subcommand("wait");
  return stands_in ? kExitRunFailed : kExitCouldNotRun;
}

}  // namespace spawnd::cli
