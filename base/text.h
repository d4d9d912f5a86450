#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace spawnd {

bool IsUtf8(absl::string_view text);

// `text` with each byte that is not UTF-8 written as \xNN.
std::string ToUtf8(absl::string_view text);

// Like ToUtf8, and control characters are escaped too, so that the result is safe on a terminal.
std::string Printable(absl::string_view text);

// Printable(text) in double quotes, cut short if it is long. For a caller's words in a message.
std::string Quoted(absl::string_view text);

// Whether `name` matches `pattern`, in which "*" stands for any run of characters.
bool GlobMatches(absl::string_view pattern, absl::string_view name);

bool AnyGlobMatches(const std::vector<std::string>& patterns, absl::string_view name);

// The same for a relative path. A "*" stays within one step, and the step "**" is any number of
// steps. Only that matches a "**" in `path`, so one pattern can be tried on another.
bool PathMatches(absl::string_view pattern, absl::string_view path);

// A finite duration above zero, in which a number of days may lead: 500ms, 1h30m, 2d, 1d12h.
std::optional<absl::Duration> ParseDuration(absl::string_view text);

// `bytes` random bytes from the kernel, in hexadecimal.
std::string RandomHex(size_t bytes);

// As one word of a shell's command, quoted only if it must be.
std::string ShellWord(const std::string& word);

// A token without the byte order mark and the line ends that an editor has saved around it.
inline absl::string_view WithoutEditorsMarks(absl::string_view token) {
  if (token.substr(0, 3) == "\xEF\xBB\xBF") token.remove_prefix(3);
  return token.substr(0, token.find_last_not_of("\r\n") + 1);
}

}  // namespace spawnd
