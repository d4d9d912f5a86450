#pragma once

#include <string>

#include "client/cli/json.h"
#include "spawnd/v1/broker.pb.h"

// Questions, as a person and a program are shown them.
namespace spawnd::cli {

// All of it, in lines. Each starts with a name of ours, so no text of a worker's passes for
// another.
std::string QuestionText(const v1::Approval& question);

// What it asks for, on one short line.
std::string QuestionSummary(const v1::Approval& question);

// One line, for a question that has an outcome.
std::string OutcomeText(const v1::Approval& question);

// {"approvals": [...]}
Json QuestionsJson(const std::vector<v1::Approval>& questions);

}  // namespace spawnd::cli
