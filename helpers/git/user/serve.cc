#include "helpers/git/user/serve.h"

#include "base/ipc/frame.h"
#include "base/paths.h"
#include "helpers/git/config/run_git.h"
#include "helpers/git/files.h"
#include "helpers/git/user/ssh_aliases.h"
#include "helpers/git/user/translate.h"

namespace spawnd::git {
namespace {

constexpr size_t kMaxQuestionBytes = 128 << 20;

absl::Status Respond(const Question& question, Answer& answer) {
  if (question.ssh()) {
    FindSshAliases(question, answer);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Translation made, Translate(question, ParseConfig));
  answer.mutable_wanted()->Add(made.wanted.begin(), made.wanted.end());
  if (!made.wanted.empty()) return absl::OkStatus();
  // Earlier files stay, because running workers still have their names.
  for (const auto& [name, content] : made.files) {
    RETURN_IF_ERROR(Replace(JoinPath(question.directory(), name), content, 0644));
  }
  answer.set_start(made.start);
  return absl::OkStatus();
}

}  // namespace

void AnswerQuestions(int control) {
  while (true) {
    const absl::StatusOr<Question> question = ReceiveMessage<Question>(control, kMaxQuestionBytes);
    if (!question.ok()) return;
    Answer answer;
    const absl::Status status = Respond(*question, answer);
    answer.set_failure(std::string(status.message()));
    if (!SendMessage(control, answer).ok()) return;
  }
}

}  // namespace spawnd::git
