#include "client/cli/console.h"

#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/arguments.h"

namespace spawnd::cli {

bool WriteFully(int fd, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (written >= 0) {
      bytes.remove_prefix(written);
      continue;
    }
    if (errno != EAGAIN) return false;
    pollfd entry = {.fd = fd, .events = POLLOUT};
    if (TEMP_FAILURE_RETRY(poll(&entry, 1, -1)) < 0) return false;
    if ((entry.revents & POLLOUT) == 0) {
      errno = EPIPE;
      return false;
    }
  }
  return true;
}

void Complain(absl::string_view message) {
  if (message.empty()) return;
  termios modes;
  const bool raw = tcgetattr(STDERR_FILENO, &modes) == 0 && (modes.c_oflag & OPOST) == 0;
  std::string text;
  for (const absl::string_view line : absl::StrSplit(message, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&text, text.empty() ? "spawnctl: " : "  ", Printable(line),
                    raw ? "\r\n" : "\n");
  }
  WriteFully(STDERR_FILENO, text);
}

int Report(absl::string_view text) {
  return WriteFully(STDOUT_FILENO, text) ? 0 : CouldNotRun(ErrnoError("cannot write the output"));
}

int CouldNotRun(const absl::Status& status) {
  Complain(status.message());
  return kExitCouldNotRun;
}

std::string Indented(absl::string_view text, size_t width) {
  std::string lines;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&lines, std::string(width, ' '), Printable(line), "\n");
  }
  return lines;
}

std::string Table(const Rows& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], Printable(row[i]).size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      std::string cell = Printable(row[i]);
      if (i + 1 < row.size()) cell.resize(widths[i] + 2, ' ');
      line += cell;
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

}  // namespace spawnd::cli
