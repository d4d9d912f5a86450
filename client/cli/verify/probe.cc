#include "client/cli/verify/probe.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/inside.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::cli {
namespace {

using policy::Strings;

// Takes the probe from standard input to the first place that can run it. A sandbox's /dev/shm and
// a container's /run/spawnd end with it. The shell stays, as the probe reads its environment.
constexpr char kScript[] = R"(PATH=/usr/bin:/bin; umask 077; set -C
for d in /dev/shm /run/spawnd /tmp; do
  p=$d/$0
  true 2>/dev/null >"$p" || continue
  chmod 700 "$p" && [ -x "$p" ] && cat >>"$p" && { "$p" "$@"; s=$?; rm -f "$p"; exit $s; }
  rm -f "$p"
done
echo "no place to run it from" >&2; exit 1)";

}  // namespace

absl::StatusOr<std::pair<UniqueFd, int>> ListenOnLoopback() {
  UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(fd.get(), generic, size) != 0 || listen(fd.get(), 64) != 0 ||
      getsockname(fd.get(), generic, &size) != 0) {
    return ErrnoError("cannot listen on 127.0.0.1");
  }
  return std::pair<UniqueFd, int>(std::move(fd), ntohs(address.sin_port));
}

Strings ProbeArgv(int listener_port, bool tries_proxy) {
  return {"/bin/sh",
          "-c",
          kScript,
          "spawnd-probe-" + RandomHex(8),
          absl::StrCat(listener_port),
          absl::StrCat(tries_proxy ? kProxyPort : 0),
          "made-up.invalid"};
}

absl::StatusOr<Observations> Observe(const Client& client, const Command& command) {
  ASSIGN_OR_RETURN(const std::string path, FindProgram("spawnd-probe"));
  ASSIGN_OR_RETURN(const std::string program, ReadFile(path, 64 << 20));
  ASSIGN_OR_RETURN(const Output output, client.Run(command, program));
  const Strings fields = absl::StrSplit(output.out, '\0');
  Observations seen;
  for (size_t i = 0; i + 1 < fields.size(); i += 2) seen[fields[i]].push_back(fields[i + 1]);
  if (output.exit.success() && seen.contains("done")) return seen;
  return absl::FailedPreconditionError(absl::StrCat(
      "the probe did not finish: ", Quoted(absl::StripAsciiWhitespace(output.err)),
      ". It needs sh, cat, chmod and rm, this machine's architecture, and the system calls that "
      "they make."));
}

}  // namespace spawnd::cli
