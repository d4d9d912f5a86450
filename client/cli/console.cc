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
namespace {

const char* ErrorLineEnd() {
  termios modes;
  const bool raw = tcgetattr(STDERR_FILENO, &modes) == 0 && (modes.c_oflag & OPOST) == 0;
  return raw ? "\r\n" : "\n";
}

}  // namespace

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
  std::string text;
  for (const absl::string_view line : absl::StrSplit(message, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&text, text.empty() ? "spawnctl: " : "  ", Printable(line), ErrorLineEnd());
  }
  WriteFully(STDERR_FILENO, text);
}

void PrintNotice(absl::string_view message) {
  WriteFully(STDERR_FILENO, absl::StrCat("spawnd: ", Printable(message), ErrorLineEnd()));
}

void EndErrorLine() { WriteFully(STDERR_FILENO, ErrorLineEnd()); }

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

std::string Paint(Tone tone, absl::string_view text) {
  static const bool kColour = [] {
    const char* never = getenv("NO_COLOR");
    const char* term = getenv("TERM");
    return isatty(STDOUT_FILENO) == 1 && (never == nullptr || never[0] == '\0') &&
           (term == nullptr || term != absl::string_view("dumb"));
  }();
  constexpr const char* kCodes[] = {"", "1", "2", "32", "33", "1;31"};
  if (!kColour || tone == Tone::kPlain || text.empty()) return Printable(text);
  return absl::StrCat("\x1b[", kCodes[static_cast<int>(tone)], "m", Printable(text), "\x1b[0m");
}

std::string Table(const Rows& rows) { return Table(rows, nullptr); }

std::string Table(const Rows& rows, const std::function<Tone(size_t row, size_t column)>& tone) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], Printable(row[i]).size());
    }
  }
  std::string text;
  for (size_t y = 0; y < rows.size(); ++y) {
    std::string line;
    for (size_t x = 0; x < rows[y].size(); ++x) {
      line += Paint(!tone ? Tone::kPlain : y == 0 ? Tone::kBold : tone(y, x), rows[y][x]);
      if (x + 1 < rows[y].size()) line.append(widths[x] + 2 - Printable(rows[y][x]).size(), ' ');
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

}  // namespace spawnd::cli
