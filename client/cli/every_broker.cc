#include "client/cli/every_broker.h"

#include <cstdlib>

#include "base/refusal.h"
#include "base/status.h"
#include "client/cli/broker_access.h"
#include "client/cli/console.h"
#include "client/cli/control_socket.h"

namespace spawnd::cli {
namespace {

absl::Status AskPrivate(const std::string& path, AskBroker ask) {
  ASSIGN_OR_RETURN(const Client client, ConnectToControl(path));
  return ask(client, path);
}

absl::Status AskUntil(const bool& done, const GlobalOptions& options, AskBroker ask) {
  const absl::StatusOr<Client> running = ConnectToRunning(options);
  absl::Status result = running.ok() ? ask(*running, "") : running.status();
  bool none = absl::IsNotFound(running.status());
  const auto add = [&](const absl::Status& status) {
    if (std::exchange(none, false)) result = absl::OkStatus();
    if (status.ok()) return;
    if (!result.ok()) Complain(result.message());
    result = status;
  };
  if (done || NamesOneBroker(options)) return result;
  const absl::StatusOr<std::vector<std::string>> sockets = ControlSockets(options.state_dir);
  if (!sockets.ok()) add(sockets.status());
  for (const std::string& path : sockets.value_or(std::vector<std::string>())) {
    const absl::Status asked = AskPrivate(path, ask);
    // They come and go with their commands.
    if (!asked.ok() && absl::IsNotFound(DialControl(path).status())) continue;
    add(absl::Status(asked.code(),
                     absl::StrCat("the private broker at ", path, ": ", asked.message())));
    if (done) break;
  }
  return result;
}

}  // namespace

bool NamesOneBroker(const GlobalOptions& options) {
  const char* named = getenv("SPAWND_SOCKET");
  return !options.socket.empty() ||
         (named != nullptr && named[0] != '\0' && options.policy.empty());
}

absl::StatusOr<Client> ConnectToControl(const std::string& path) {
  ASSIGN_OR_RETURN(UniqueFd calls, DialControl(path));
  ASSIGN_OR_RETURN(UniqueFd channel, DialControl(path));
  return Client::FromSockets(std::move(calls), std::move(channel));
}

absl::Status AskEveryBroker(const GlobalOptions& options, AskBroker ask) {
  return AskUntil(/*done=*/false, options, ask);
}

absl::Status AskBrokerOfSpawn(const GlobalOptions& options,
                              absl::FunctionRef<absl::Status(const Client& client)> ask) {
  bool known = false;
  absl::Status answer;
  const absl::Status reached =
      AskUntil(known, options, [&](const Client& client, const std::string&) {
        answer = ask(client);
        known = answer.ok();
        const std::string why = ReasonOf(answer);
        const bool lacks = why == reason::kUnknownSpawn.name || why == reason::kUnknownItem.name;
        return lacks ? absl::OkStatus() : answer;
      });
  return known || reached.ok() ? answer : reached;
}

}  // namespace spawnd::cli
