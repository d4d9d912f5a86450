// A whole spawn's approval.

#include <google/protobuf/text_format.h>

#include "base/daemon/proto_time.h"
#include "base/digest/digest.h"
#include "base/text.h"
#include "broker/spawn/describe.h"
#include "broker/spawn/request.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kHoldTime = absl::Minutes(2);
constexpr size_t kMaxAskedBytes = 16 << 10;

}  // namespace

absl::StatusOr<Question> QuestionAbout(const SpawnCall& call, const SpawnRecord& record,
                                       const policy::Variables& offered,
                                       const std::shared_ptr<const Redactor>& secrets) {
  const policy::SpawnPlan& plan = *record.plan;
  const auto show = [&secrets](const std::string& text) { return ForApprover(secrets, text); };
  Question question = {.record = record, .secrets = secrets};
  question.shown.set_kind("spawn");
  question.shown.set_sandbox_id(call.peer.caller.parent_id);
  // The whole request is bound, so a new field is too, but for what a retry may rightly change.
  v1::Command& options = *question.shown.mutable_options() = call.request.command();
  WipeVariables(options);  // Their hashes are bound below.
  options.clear_start_timeout();
  options.clear_labels();
  options.clear_report_waiting();
  if (options.stdio().has_terminal()) {
    options.mutable_stdio()->mutable_terminal()->clear_rows();
    options.mutable_stdio()->mutable_terminal()->clear_columns();
  }
  // And so is where its directories lead now.
  options.set_cwd(ForApprover(nullptr, plan.cwd));
  options.set_workspace(ForApprover(nullptr, plan.workspace.path()));
  options.clear_caller_cwd();
  options.clear_add_dirs();
  for (const auto& [path, read_only] : plan.workspace.added) {
    options.add_add_dirs()->set_path(show(path));
    options.mutable_add_dirs()->rbegin()->set_read_only(read_only);
  }
  if (plan.access.profile.ssh_agent.mode == policy::SshAgent::Mode::kOff)
    options.clear_ssh_auth_sock();
  // Unlike the wire format, this sorts a map.
  google::protobuf::TextFormat::PrintToString(options, &question.bound);

  options.clear_argv();
  options.clear_raw();
  options.clear_cwd();
  options.clear_workspace();
  for (const auto& [name, value] : offered) {
    (*options.mutable_env())[show(name)];
    absl::StrAppend(&question.bound, name, "=", Sha256(value.Reveal()));
  }
  options.set_ssh_auth_sock(show(options.ssh_auth_sock()));
  options.set_sandbox_id(show(options.sandbox_id()));
  // With what it inherits.
  options.clear_restrict();
  DescribeRestriction(plan.access.restriction, options, show);
  size_t size = options.ByteSizeLong();
  for (const std::string& word : plan.argv) size += word.size() + 1;
  if (size <= kMaxAskedBytes) return question;
  return Refuse(
      reason::kLimitExceeded, "profile ", Quoted(plan.access.profile.name),
      " needs approval, and an approver is shown 16 KiB of a command at most. Shorten it.");
}

absl::Status AwaitAnswer(SpawnCall& call, const v1::Approval& asked, std::shared_ptr<Event> changed,
                         Approvals& approvals, const WaitContext& wait) {
  const v1::Command& command = call.request.command();
  call.awaits_approval = true;
  if (command.report_waiting() && !asked.id().empty()) call.ReportWaiting(asked);
  pollfd fds[] = {{changed->fd(), POLLIN}};
  absl::Status waited = wait.Poll(fds, call.arrived + kHoldTime - MonotonicNow());
  call.awaits_approval = !waited.ok();
  if (waited.ok() && changed->raised()) return Refuse(kAskAgain, "");
  if (waited.ok()) {
    return Refuse(
        reason::kApprovalTimeout, "profile ", Quoted(asked.profile()),
        " needs approval, and none came in 2 minutes. Have an approver run `spawnctl approve ",
        asked.id(), "`, and try again.");
  }
  // A caller that has only run out of time may come back. One that has gone leaves no question.
  changed.reset();
  if (!command.has_start_timeout() ||
      MonotonicNow() < call.arrived + FromProto(command.start_timeout()))
    approvals.Leave(asked.id());
  return waited;
}

}  // namespace spawnd::broker
