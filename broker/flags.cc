#include "broker/flags.h"

#include <CLI/CLI.hpp>

#include "absl/strings/numbers.h"
#include "base/text.h"

namespace spawnd::broker {

std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  CLI::App app("Runs commands in sandboxes under named profiles, for callers on a Unix socket.",
               "spawnd");
  app.set_version_flag("--version", "spawnd " SPAWND_VERSION);
  flags.places = UserPlaces();
  auto* policy = app.add_option("--policy", flags.places.policy, "The policy")->type_name("FILE");
  auto* socket = app.add_option("--socket", flags.places.socket,
                                "Where to listen, unless a socket is passed by socket activation")
                     ->type_name("PATH");
  auto* state_dir = app.add_option("--state-dir", flags.places.state_dir,
                                   "Where homes and the audit log are kept")
                        ->type_name("DIR");
  auto* system = app.add_flag("--system", flags.system,
                              "As root, serve the users in [[callers]], from the system's places");
  const std::map<std::string, Level> levels = {{"debug", Level::kDebug},
                                               {"info", Level::kInfo},
                                               {"warning", Level::kWarning},
                                               {"error", Level::kError}};
  std::string level;
  app.add_option("--log-level", level, "The least that is logged; default: info")
      ->check(CLI::IsMember(levels));
  app.add_option("--idle-exit", "With socket activation, exit after this long with no caller")
      ->type_name("DURATION")
      ->check([&flags](const std::string& text) {
        flags.idle_exit = ParseDuration(text).value_or(absl::ZeroDuration());
        const bool valid = flags.idle_exit >= absl::Milliseconds(10);
        return valid ? "" : "give a duration of 10ms or more, such as 30s or 5m";
      });
  app.add_option("--prepared", flags.prepared,
                 "Keep at most this many sandboxes ready for repeated commands; default: 16")
      ->type_name("COUNT")
      ->check([](const std::string& text) {
        unsigned count = 0;
        const bool valid = absl::SimpleAtoi(text, &count) && count <= 1024;
        return valid ? "" : "give a number up to 1024, or 0 to prepare none";
      });
  app.add_option("--audit-retention", "Prune audit records older than this; default: keep all")
      ->type_name("DURATION")
      ->check([&flags](const std::string& text) {
        const std::optional<absl::Duration> age = ParseDuration(text);
        if (age) flags.retention.age = *age;
        return age ? "" : Quoted(text) + " is not a duration. Give one such as 90d.";
      });
  app.add_option("--audit-max-size", flags.retention.bytes,
                 "Prune the oldest audit records beyond this size; default: keep all")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->type_name("SIZE")
      ->check([](const std::string& bytes) {
        int64_t size = 0;
        const bool valid = absl::SimpleAtoi(bytes, &size) && size >= (64 << 10);
        return valid ? "" : "give a size of 64K or more, such as 500M or 2G";
      });
  // How spawnctl starts a broker for one command.
  auto* is_private =
      app.add_flag("--private", flags.is_private)->group("")->excludes(socket, system);
  app.add_flag("--builtin", flags.builtin_policy)->group("")->needs(is_private)->excludes(policy);
  app.add_flag("--control", flags.control)->group("")->needs(is_private);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitCannotStart;
  }
  if (flags.system) {
    const Places usual = SystemPlaces();
    if (!*policy) flags.places.policy = usual.policy;
    if (!*socket) flags.places.socket = usual.socket;
    if (!*state_dir) flags.places.state_dir = usual.state_dir;
  }
  // A private broker shares standard error with the worker's output.
  flags.log_level = levels.at(!level.empty() ? level : flags.is_private ? "error" : "info");
  return std::nullopt;
}

}  // namespace spawnd::broker
