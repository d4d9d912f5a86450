#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cli/arguments.h"
#include "client/cli/edit/toml/splice.h"

// Writing a policy, and checking it before anyone sees it.
namespace spawnd::cli {

std::string TomlList(const std::vector<std::string>& items);

// `path` with its links followed, as far as it exists.
std::string RealPath(const std::string& path);

// --policy, else the per-user broker's. It need not exist.
absl::StatusOr<std::string> DraftPath(const Arguments& arguments);

struct Objection {
  std::string id;
  std::string profile;  // May be empty.
  int line = 0;         // 0 if it is about no line of the draft.
  std::string message;
  bool fails = true;  // Whether `policy check` would exit with 1.
  bool high = false;  // A risk of that level, and no error.
};

// What `policy check` would find, and not accepted, if `text` lay at DraftPath().
absl::StatusOr<std::vector<Objection>> CheckDraft(const Arguments& arguments,
                                                  const std::string& text);

}  // namespace spawnd::cli
