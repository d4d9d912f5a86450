#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

// What spawnctl itself prints. Nothing is buffered.
namespace spawnd::cli {

// Writes everything, whether or not `fd` is non-blocking. If it fails, errno says why.
bool WriteFully(int fd, absl::string_view bytes);

// Prints "spawnctl: MESSAGE" on standard error, made printable, also on a terminal in raw mode. An
// empty message stands for an error that has been reported already.
void Complain(absl::string_view message);

// The same for a notice of the broker's: "spawnd: MESSAGE", always on one line.
void PrintNotice(absl::string_view message);

// Starts a new line on standard error.
void EndErrorLine();

// For commands other than `run`. These print, and return the exit code.
int Report(absl::string_view text);
int CouldNotRun(const absl::Status& status);

// The lines of `text`, made printable, each after `width` spaces.
std::string Indented(absl::string_view text, size_t width);

// Aligned columns, made printable.
using Rows = std::vector<std::vector<std::string>>;
std::string Table(const Rows& rows);

enum class Tone { kPlain, kBold, kDim, kGood, kWarn, kBad };

// `text`, made printable, and in colour if standard output is a terminal and NO_COLOR is not set.
std::string Paint(Tone tone, absl::string_view text);

// Like Table. The first row is the heading, and `tone` is asked about each cell of the others.
std::string Table(const Rows& rows, const std::function<Tone(size_t row, size_t column)>& tone);

}  // namespace spawnd::cli
