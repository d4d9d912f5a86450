// spawnctl watch.

#include <google/protobuf/util/json_util.h>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/approve/show.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {
namespace {

std::string DescribeExited(const v1::Exited& exited) {
  std::string text = exited.has_exit_code() ? absl::StrCat("code ", exited.exit_code())
                                            : absl::StrCat("signal ", exited.signal());
  if (exited.cause() == v1::Exited::CAUSE_FINISHED) return text;
  const std::string cause = v1::Exited::Cause_Name(exited.cause());
  return absl::StrCat(text, " (", absl::AsciiStrToLower(absl::StripPrefix(cause, "CAUSE_")), ")");
}

std::string EventLines(const v1::WatchEvent& event) {
  const std::string time = absl::FormatTime(
      "%Y-%m-%dT%H:%M:%S%Ez", absl::FromUnixSeconds(event.time().seconds()), absl::LocalTimeZone());
  std::string lines;
  const auto add = [&](const std::string& id, absl::string_view what, const std::string& detail) {
    absl::StrAppend(&lines, Printable(absl::StrCat(time, " ", id, " ", what, " ", detail)), "\n");
  };
  for (const v1::SpawnInfo& spawn : event.current().spawns())
    add(spawn.spawn_id(), "running", spawn.profile());
  for (const v1::SpawnInfo& spawn : event.current().finished()) {
    add(spawn.spawn_id(), "exited", DescribeExited(spawn.exited()));
  }
  for (const v1::Approval& question : event.current().approvals())
    add(question.id(), "asked", QuestionSummary(question));
  if (event.has_asked()) add(event.asked().id(), "asked", QuestionSummary(event.asked()));
  if (event.has_settled())
    add(event.settled().id(), event.settled().outcome(), QuestionSummary(event.settled()));
  if (event.has_started()) add(event.spawn_id(), "started", event.started().profile());
  if (event.has_denied()) add(event.spawn_id(), "denied", event.denied().message());
  if (event.has_notice()) add(event.spawn_id(), "notice", event.notice().message());
  if (event.has_exited()) add(event.spawn_id(), "exited", DescribeExited(event.exited()));
  return lines;
}

absl::StatusOr<std::string> EventJson(const v1::WatchEvent& event) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string text;
  const bool printed = google::protobuf::util::MessageToJsonString(event, &text, options).ok();
  const Json json = Json::parse(text, nullptr, false);
  if (!printed || !json.is_object()) return absl::DataLossError("the broker's event is malformed");
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

absl::StatusOr<int> PrintEvents(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, ConnectToRunning(arguments.global));
  ASSIGN_OR_RETURN(Watcher watcher, client.Watch());
  while (true) {
    ASSIGN_OR_RETURN(const v1::WatchEvent event, watcher.Next());
    ASSIGN_OR_RETURN(const std::string text, arguments.global.json
                                                 ? EventJson(event)
                                                 : absl::StatusOr<std::string>(EventLines(event)));
    if (const int code = Report(text); code != 0) return code;
  }
}

}  // namespace

int WatchCommand(const Arguments& arguments) {
  const absl::StatusOr<int> code = PrintEvents(arguments);
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace spawnd::cli
