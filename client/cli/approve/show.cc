#include "client/cli/approve/show.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/daemon/proto_time.h"
#include "base/text.h"
#include "client/cli/message_json.h"
#include "policy/model/policy.h"

namespace spawnd::cli {
namespace {

std::string PlaceOf(const v1::Approval& question) {
  const bool usual = question.kind() == "request" && question.port() == 443;
  return policy::HostRule{question.host(), false, usual ? 0 : static_cast<int>(question.port())}
      .ToString();
}

// Only an approver is told the method and the path.
std::string RequestLineOf(const v1::Approval& question) {
  return absl::StrCat(question.method().empty() ? "to" : question.method(), " ", PlaceOf(question),
                      question.path());
}

template <typename Words>
std::string AsShellWords(const Words& words) {
  return absl::StrJoin(words, " ", [](std::string* out, const std::string& word) {
    absl::StrAppend(out, ShellWord(word));
  });
}

// As `spawnctl run` takes them.
std::vector<std::string> OptionsOf(const v1::Command& command) {
  std::vector<std::string> words;
  const auto flag = [&words](bool given, const char* name) {
    if (given) words.emplace_back(name);
  };
  const auto add = [&words](const char* name, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {name, value});
  };
  flag(command.detach(), "--detach");
  add("--sandbox", command.sandbox());
  add("--sandbox-id", command.sandbox_id());
  flag(command.replace(), "--replace");
  for (const v1::AddedDirectory& added : command.add_dirs())
    add("--add-dir", added.path() + (added.read_only() ? ":ro" : ""));
  std::set<std::string> names;
  for (const auto& variable : command.env()) names.insert(variable.first);
  for (const std::string& name : names) add("--env", name);
  for (const v1::PublishedPort& port : command.publish())
    add("--publish", absl::StrCat(port.host_port(), ":", port.port()));
  for (const uint32_t fd : command.stdio().extra_fds()) add("--keep-fd", absl::StrCat(fd));
  if (command.has_timeout()) add("--timeout", absl::FormatDuration(FromProto(command.timeout())));
  if (command.has_grace()) add("--grace", absl::FormatDuration(FromProto(command.grace())));
  const v1::Restriction& only = command.restrict();
  flag(only.read_only(), "--read-only");
  flag(only.no_network() || (only.has_only_hosts() && only.only_hosts().names().empty()),
       "--no-network");
  flag(only.no_agent(), "--no-agent");
  for (const std::string& host : only.only_hosts().names()) add("--only-host", host);
  flag(only.has_only_secrets() && only.only_secrets().names().empty(), "--no-secrets");
  for (const std::string& name : only.only_secrets().names()) add("--only-secret", name);
  return words;
}

// A command that reads one does what its caller types there, which nobody has approved.
const char* InputOf(const v1::Stdio& stdio) {
  if (stdio.has_terminal()) return "a terminal of the caller's";
  return stdio.input() == v1::Stdio::MODE_PIPE ? "a pipe from the caller" : "";
}

}  // namespace

std::string QuestionText(const v1::Approval& question) {
  std::string text =
      absl::StrCat(Paint(Tone::kBold, question.id()), "  ", Printable(question.kind()), "\n");
  const auto add = [&text](absl::string_view name, const std::string& value) {
    constexpr size_t kNameWidth = 11;
    if (value.empty()) return;
    absl::StrAppend(&text, "  ", name, std::string(kNameWidth - name.size(), ' '), Printable(value),
                    "\n");
  };
  add("caller", absl::StrCat(question.caller(), " (uid ", question.caller_uid(), ")"));
  add("profile", question.profile());
  add("worker", question.sandbox_id());
  add("workspace", question.workspace());
  if (question.cwd() != question.workspace()) add("directory", question.cwd());
  add("command", AsShellWords(question.argv()));
  add("options", AsShellWords(OptionsOf(question.options())));
  add("input", InputOf(question.options().stdio()));
  add("ssh-agent", question.options().ssh_auth_sock());
  if (question.kind() == "host") add("host", PlaceOf(question));
  add("secret", question.secret());
  if (question.kind() == "request") add("request", RequestLineOf(question));
  for (const std::string& detail : question.details()) add("with", detail);
  for (const v1::Approval::Ref& ref : question.refs())
    add("ref", absl::StrCat(ref.name(), " ", ref.old_id(), " -> ", ref.new_id()));
  add("asked",
      absl::FormatTime("%Y-%m-%dT%H:%M:%S%Ez", absl::FromUnixSeconds(question.time().seconds()),
                       absl::LocalTimeZone()));
  if (!question.may_answer()) add("note", "an approver must answer this, and you may not");
  return text;
}

std::string QuestionSummary(const v1::Approval& question) {
  constexpr size_t kLongest = 120;
  std::string what = question.kind() == "spawn"  ? "run " + AsShellWords(question.argv())
                     : question.kind() == "host" ? "connect to " + PlaceOf(question)
                                                 : RequestLineOf(question);
  if (what.size() > kLongest) what = what.substr(0, kLongest) + "...";
  return Printable(absl::StrCat(question.caller(), " under ", question.profile(), ": ", what));
}

std::string OutcomeText(const v1::Approval& question) {
  const char* lasts = question.outcome() != "approved" ? ""
                      : question.keep()                ? " for the sandbox's life"
                                                       : " once";
  return absl::StrCat(
      Printable(absl::StrCat(question.id(), " ", question.outcome(), lasts,
                             question.answered_by().empty() ? "" : " by ", question.answered_by())),
      " (", QuestionSummary(question), ")\n");
}

Json QuestionsJson(const std::vector<v1::Approval>& questions) {
  Json json;
  json["approvals"] = Json::array();
  for (const v1::Approval& question : questions) {
    if (absl::StatusOr<Json> one = ToJson(question); one.ok())
      json["approvals"].push_back(*std::move(one));
  }
  return json;
}

}  // namespace spawnd::cli
