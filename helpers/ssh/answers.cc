#include "helpers/ssh/answers.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/refusal.h"
#include "base/text.h"

namespace spawnd::remote {
namespace {

// To kill(1), the numbers 1 and below stand for many processes.
bool ParsePid(absl::string_view text, pid_t& pid) {
  return absl::SimpleAtoi(text, &pid) && pid > 1;
}

}  // namespace

absl::Status LoginFailure(const Setup& setup, absl::string_view said) {
  const std::string who = absl::StrCat("profile ", Quoted(setup.profile()), " ");
  const auto has = [said](const char* words) { return absl::StrContains(said, words); };
  if (has("Host key verification failed")) {
    const bool changed = has("HAS CHANGED");
    return Refuse(reason::kHostKeyNotTrusted, who, "will not log in to ", setup.target(),
                  ": its host key ",
                  changed               ? "has changed"
                  : has("REVOKED HOST") ? "is revoked"
                                        : "is unknown",
                  ". Check the output of `ssh-keyscan -p ", setup.port(), " ", setup.host(),
                  "` with the machine's owner, and ", changed ? "replace the old key" : "put it",
                  " in backend.known_hosts (by default, ~/.ssh/known_hosts).");
  }
  if (has("Permission denied (") || has("Too many authentication failures")) {
    return Refuse(reason::kBackendUnavailable, who, "was refused the login to ", setup.target(),
                  ". ",
                  has("bad permissions")
                      ? "Others can read its key, so ssh ignores it: run `chmod 600` on it."
                      : "Add its public key to that account's authorized_keys, or correct "
                        "backend.user and backend.identity, which must have no passphrase.");
  }
  const std::vector<absl::string_view> lines =
      absl::StrSplit(said, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  return Refuse(reason::kBackendUnavailable, who, "cannot reach ", setup.target(), ": ",
                lines.empty() ? "ssh ended" : Printable(lines.back().substr(0, 300)),
                ". Check backend.host and backend.port, and that sshd runs there.");
}

absl::StatusOr<ShellIds> ParseShellIds(absl::string_view answer) {
  const std::pair<absl::string_view, absl::string_view> words = absl::StrSplit(answer, ' ');
  ShellIds ids;
  if (ParsePid(words.first, ids.group) && ParsePid(words.second, ids.witness)) return ids;
  return absl::InternalError("its shell gave no process id");
}

absl::StatusOr<pid_t> ParseStart(const Setup& setup, const Start& start, absl::string_view answer) {
  const std::string& target = setup.target();
  if (answer == "missing") return Refuse(reason::kCommandNotFound, "no such command on ", target);
  if (answer == "unrunnable") {
    return Refuse(reason::kCommandNotExecutable, "cannot be run: Permission denied");
  }
  if (answer == "interpreter") {
    return Refuse(reason::kCommandNotExecutable,
                  "the file exists, but its interpreter is missing on ", target);
  }
  if (answer == "directory") {
    return Refuse(reason::kBackendUnavailable, "cannot enter ", Printable(start.cwd()), " on ",
                  target, ". Create it, or correct -C or backend.cwd.");
  }
  if (answer == "agent") {
    return Refuse(reason::kBackendUnavailable, target,
                  " does not let an agent be forwarded. Set AllowAgentForwarding in its sshd, or "
                  "turn ssh_agent off.");
  }
  if (absl::ConsumePrefix(&answer, "variable ")) {
    return Refuse(reason::kCannotEnforce, "the shell on ", target, " keeps the variable ",
                  Quoted(answer), " for itself. Use another name, or put it in env.unset.");
  }
  pid_t pid = 0;
  if (absl::ConsumePrefix(&answer, "started ") && ParsePid(answer, pid)) return pid;
  return absl::InternalError("its shell gave an unknown answer");
}

}  // namespace spawnd::remote
