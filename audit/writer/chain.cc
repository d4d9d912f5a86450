#include "audit/writer/chain.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/digest/digest.h"

namespace spawnd::audit {
namespace {

constexpr absl::string_view kStart = R"({"v":1,"seq":)";
constexpr absl::string_view kPrev = R"(,"prev":")";
constexpr absl::string_view kHash = R"(,"hash":")";
constexpr absl::string_view kEnd = R"("})";
constexpr size_t kUnhashedBytes = kHash.size() + kHashDigits + kEnd.size();
constexpr size_t kSeqDigits = 12;

bool ConsumeHash(absl::string_view& line, absl::string_view key, std::string& hash) {
  if (line.size() < kHashDigits) return false;
  hash = std::string(line.substr(line.size() - kHashDigits));
  line.remove_suffix(kHashDigits);
  return IsHash(hash) && absl::ConsumeSuffix(&line, key);
}

}  // namespace

bool IsHash(absl::string_view text) {
  return text.size() == kHashDigits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

std::string TimeText(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", time, absl::UTCTimeZone());
}

std::string Chain(absl::string_view fields, absl::Time time, Head& head) {
  std::string line = absl::StrCat(kStart, ++head.seq, R"(,"time":")", TimeText(time), "\",",
                                  fields.substr(1, fields.size() - 2), kPrev, head.hash, "\"");
  head.hash = Sha256Hex(line);
  absl::StrAppend(&line, kHash, head.hash, kEnd, "\n");
  return line;
}

std::optional<Link> LinkOf(absl::string_view line) {
  Link link;
  if (absl::ConsumePrefix(&line, kStart) && absl::ConsumeSuffix(&line, kEnd) &&
      ConsumeHash(line, kHash, link.head.hash) && absl::ConsumeSuffix(&line, "\"") &&
      ConsumeHash(line, kPrev, link.prev) && line.find(',') <= kSeqDigits &&
      absl::SimpleAtoi(line.substr(0, line.find(',')), &link.head.seq)) {
    return link;
  }
  return std::nullopt;
}

bool MatchesItsHash(absl::string_view line) {
  if (line.size() < kUnhashedBytes) return false;
  const size_t hashed = line.size() - kUnhashedBytes;
  return Sha256Hex(line.substr(0, hashed)) == line.substr(hashed + kHash.size(), kHashDigits);
}

bool IsTorn(absl::string_view tail, const Head& head) {
  // After a loss of power, what never reached the disk can read as zeros.
  tail = tail.substr(0, tail.find_last_not_of('\0') + 1);
  const std::string start = absl::StrCat(kStart, head.seq + 1, ",");
  if (absl::StartsWith(start, tail)) return true;
  return absl::StartsWith(tail, start) && (!LinkOf(tail) || MatchesItsHash(tail));
}

std::string FileName(uint64_t first_seq, absl::Time time) {
  return absl::StrCat(absl::Dec(first_seq, absl::kZeroPad12),
                      absl::FormatTime("-%Y-%m-%d.jsonl", time, absl::UTCTimeZone()));
}

std::optional<uint64_t> FirstSeqOf(absl::string_view file_name) {
  uint64_t seq = 0;
  if (file_name.find_first_not_of("0123456789") == kSeqDigits &&
      absl::EndsWith(file_name, ".jsonl") &&
      absl::SimpleAtoi(file_name.substr(0, kSeqDigits), &seq)) {
    return seq;
  }
  return std::nullopt;
}

}  // namespace spawnd::audit
