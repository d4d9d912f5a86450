#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

// What ties each record to the one before it. A line is
//   {"v":1,"seq":N,"time":"T",FIELDS,"prev":"HEX","hash":"HEX"}
// and its hash is the SHA-256 of all that precedes ,"hash".
namespace spawnd::audit {

inline constexpr size_t kHashDigits = 64;

// The end of a chain. The default is that of an empty one.
struct Head {
  uint64_t seq = 0;
  std::string hash = std::string(kHashDigits, '0');
  bool operator==(const Head&) const = default;
};

// What a line says of itself.
struct Link {
  Head head;
  std::string prev;
};

bool IsHash(absl::string_view text);

// RFC 3339, in UTC, to the microsecond.
std::string TimeText(absl::Time time);

// The line, with its newline, that follows `head`, which moves on to it. `fields` is a JSON object
// that is not empty.
std::string Chain(absl::string_view fields, absl::Time time, Head& head);

// These take a line without its newline.
std::optional<Link> LinkOf(absl::string_view line);
bool MatchesItsHash(absl::string_view line);

// Whether a crash in writing the record after `head` could have left `tail`, which has no newline.
bool IsTorn(absl::string_view tail, const Head& head);

// A file is named for its first record's number, so the names sort whatever the clock does.
std::string FileName(uint64_t first_seq, absl::Time time);
std::optional<uint64_t> FirstSeqOf(absl::string_view file_name);

}  // namespace spawnd::audit
