#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "client/cli/screen/escapes.h"

namespace spawnd::cli {

// Makes old output fit to show on a terminal: text, colours and erasing within a line remain. What
// would change a mode, draw elsewhere or make the terminal answer is left out.
class PlainText {
 public:
  // The colours end with each result, and begin again with the next.
  std::string Filter(absl::string_view output);

 private:
  void AddText(absl::string_view text, std::string& shown);
  void AddControl(const Token& token, std::string& shown);

  EscapeParser parser_;
  std::string attributes_;  // The sequences since the last reset.
  bool lead_ = false;       // The last byte was 0xc2, and has been held back.
  bool in_line_ = false;
};

}  // namespace spawnd::cli
