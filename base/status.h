#pragma once

#include <cerrno>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expr)                           \
  do {                                                  \
    if (absl::Status status_ = (expr); !status_.ok()) { \
      return status_;                                   \
    }                                                   \
  } while (false)

#define SPAWND_CONCAT_INNER(a, b) a##b
#define SPAWND_CONCAT(a, b) SPAWND_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `lhs` may be a declaration.
#define SPAWND_ASSIGN_OR_RETURN(result, lhs, expr) \
  auto result = (expr);                            \
  if (!result.ok()) return result.status();        \
  lhs = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define ASSIGN_OR_RETURN(lhs, expr) \
  SPAWND_ASSIGN_OR_RETURN(SPAWND_CONCAT(result_, __LINE__), lhs, expr)

namespace spawnd {

// "<what>: <the text of errno>", with the matching status code. Keeps errno.
template <typename... Parts>
absl::Status ErrnoError(const Parts&... what) {
  const int error = errno == 0 ? EIO : errno;
  absl::Status status = absl::ErrnoToStatus(error, absl::StrCat(what...));
  errno = error;
  return status;
}

// Whether `error` is an errno for want of descriptors or memory, which says nothing of the file.
inline bool IsShortage(int error) { return error == EMFILE || error == ENFILE || error == ENOMEM; }

// Turns a system call's result into a status: RETURN_IF_ERROR(Check(chdir(dir), "enter ", dir)).
template <typename... Parts>
absl::Status Check(long result, const Parts&... what) {
  return result < 0 ? ErrnoError(what...) : absl::OkStatus();
}

}  // namespace spawnd
