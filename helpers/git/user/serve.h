#pragma once

namespace spawnd::git {

// Answers each Question on `control`, until that closes. See git.proto.
void AnswerQuestions(int control);

}  // namespace spawnd::git
