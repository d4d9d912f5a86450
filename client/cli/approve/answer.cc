// spawnctl approvals, approve and reject.

#include <algorithm>

#include "base/status.h"
#include "client/cli/approve/follow.h"
#include "client/cli/approve/show.h"
#include "client/cli/commands.h"
#include "client/cli/every_broker.h"

namespace spawnd::cli {
namespace {

int AnswerQuestion(const Arguments& arguments, bool approves) {
  const Lasting lasting = arguments.approval.once   ? Lasting::kOnce
                          : arguments.approval.keep ? Lasting::kKeep
                                                    : Lasting::kDefault;
  constexpr size_t kIdDigits = 16;
  if (arguments.operand.size() < kIdDigits) {
    return CouldNotRun(absl::InvalidArgumentError(
        absl::StrCat("a question's id has ", kIdDigits,
                     " digits. Give all of them, as `spawnctl approvals` lists it.")));
  }
  v1::Approval answered;
  const absl::Status status = AskBrokerOfSpawn(arguments.global, [&](const Client& client) {
    ASSIGN_OR_RETURN(
        const v1::ApproveResponse response,
        approves ? client.Approve(arguments.operand, lasting) : client.Reject(arguments.operand));
    answered = response.approval();
    return absl::OkStatus();
  });
  if (!status.ok()) return CouldNotRun(status);
  return arguments.global.json ? ReportJson(QuestionsJson({answered}))
                               : Report(OutcomeText(answered));
}

}  // namespace

int ApprovalsCommand(const Arguments& arguments) {
  if (arguments.approval.watch) return FollowQuestions(arguments.global);
  std::vector<v1::Approval> all;
  bool answered = false;
  const absl::Status asked =
      AskEveryBroker(arguments.global, [&](const Client& client, const std::string&) {
        ASSIGN_OR_RETURN(const v1::ListResponse response, client.List());
        all.insert(all.end(), response.approvals().begin(), response.approvals().end());
        answered = true;
        return absl::OkStatus();
      });
  if (!answered) return CouldNotRun(asked);
  std::ranges::stable_sort(all, {}, [](const v1::Approval& one) { return one.time().seconds(); });
  std::string text = all.empty() ? "nothing is waiting for approval\n" : "";
  for (const v1::Approval& question : all)
    absl::StrAppend(&text, text.empty() ? "" : "\n", QuestionText(question));
  const int code = arguments.global.json ? ReportJson(QuestionsJson(all)) : Report(text);
  return asked.ok() ? code : CouldNotRun(asked);
}

int ApproveCommand(const Arguments& arguments) {
  return AnswerQuestion(arguments, /*approves=*/true);
}

int RejectCommand(const Arguments& arguments) {
  return AnswerQuestion(arguments, /*approves=*/false);
}

}  // namespace spawnd::cli
