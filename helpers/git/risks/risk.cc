#include "helpers/git/risks/risk.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace spawnd::git {

bool IsPlainIndexName(absl::string_view name) {
  for (const absl::string_view step : absl::StrSplit(name, '/')) {
    // The last is how FAT and NTFS may spell ".git".
    if (step.empty() || step == "." || step == ".." || absl::EqualsIgnoreCase(step, ".git") ||
        absl::EqualsIgnoreCase(step, "git~1")) {
      return false;
    }
  }
  return true;
}

size_t FindRebaseCommand(absl::string_view line) {
  constexpr char kBlanks[] = " \t\r";
  const size_t word = line.find_first_not_of(kBlanks);
  const size_t gap = line.find_first_of(kBlanks, word);
  const size_t command = line.find_first_not_of(kBlanks, gap);
  if (command == absl::string_view::npos) return command;
  const absl::string_view verb = line.substr(word, gap - word);
  const bool runs = (verb == "exec" || verb == "x") &&
                    !absl::StartsWith(line.substr(command), kSkippedOnHost) &&
                    !absl::StartsWith(line.substr(command), kFailsOnHost);
  return runs ? command : absl::string_view::npos;
}

}  // namespace spawnd::git
