#pragma once

#include <string>

#include "absl/strings/string_view.h"

// Paths as text. Nothing here looks at the file system.
namespace spawnd {

// Whether `path` is `dir` or lies below it. Both are absolute and normalized.
bool IsWithin(absl::string_view path, absl::string_view dir);

// `path` if it is absolute, else `dir`/`path`.
std::string JoinPath(absl::string_view dir, absl::string_view path);

// Drops "." and empty steps, and folds "..".
std::string NormalizePath(absl::string_view path);

// The parent of "/" is "/", and that of a bare name is ".".
std::string Dirname(absl::string_view path);
std::string Basename(absl::string_view path);

// Moves `path`, which lies within `from`, to the same place within `to`.
std::string Rebase(absl::string_view path, absl::string_view from, absl::string_view to);

}  // namespace spawnd
