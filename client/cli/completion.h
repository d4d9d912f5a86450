#pragma once

#include <string>
#include <vector>

#include "client/cli/arguments.h"

// The shells' scripts know no subcommand or option. They run `spawnctl __complete WORD...`, with
// the words after the program's name up to the cursor, and it answers from the parser's definition.
namespace spawnd::cli {

inline constexpr char kCompleteWord[] = "__complete";

// What may stand at the cursor.
struct Completion {
  enum class Kind {
    kChoices,
    kProfiles,
    kRunning,
    kDetached,
    kQuestions,
    kFiles,
    kDirectories,
    kCommand
  };
  struct Choice {
    std::string word;
    std::string help;
  };

  Kind kind = Kind::kChoices;
  std::string typed;            // The word so far. For --option=VALUE, the value.
  std::vector<Choice> choices;  // For kChoices.
  GlobalOptions global;         // For profiles and spawns: whom to ask.
  size_t command_start = 0;     // For kCommand: the index of its first word.
};

// Prints "files", "directories" or "command N", where word N (from 1) starts the command; or
// "choices", and then a line "WORD<tab>HELP" for each. Returns the exit code.
int ReportCompletion(Completion completion);

}  // namespace spawnd::cli
