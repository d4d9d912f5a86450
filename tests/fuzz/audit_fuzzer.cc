// Audit logs. The input is read as a log. Then, as a fuzzer cannot forge a hash, its lines become
// the fields of a sound log, which is tampered with.

#include <sys/mman.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "audit/reader/cursor.h"
#include "audit/reader/survey.h"
#include "audit/reader/verify.h"
#include "audit/writer/lines.h"
#include "audit/writer/record.h"
#include "base/files.h"
#include "policy/model/credentials.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

using audit::Verdict;

UniqueFd FileWith(absl::string_view content) {
  UniqueFd file(memfd_create("log", MFD_CLOEXEC));
  REQUIRE(WriteAll(file.get(), content).ok());
  return file;
}

Verdict Verify(absl::string_view content) {
  std::set<std::string> heads;
  absl::StatusOr<Verdict> verdict = audit::Verify({FdPath(FileWith(content).get())}, heads);
  REQUIRE(verdict.ok());
  return *std::move(verdict);
}

std::vector<std::string> LinesOf(absl::string_view content) {
  const UniqueFd file = FileWith(content);
  audit::LineReader reader(FdPath(file.get()));
  std::vector<std::string> lines;
  std::string joined;
  while (reader.Next().value()) joined += lines.emplace_back(reader.line()) + '\n';
  REQUIRE(joined + std::string(reader.line()) == content);
  return lines;
}

// What is shown of a record cannot act on a terminal, and means the same.
void CheckRecord(const audit::Record& record) {
  const std::string shown = audit::Dump(record.fields);
  REQUIRE(std::all_of(shown.begin(), shown.end(), absl::ascii_isprint));
  const std::optional<audit::Record> again = audit::ParseRecord(shown);
  REQUIRE(again && again->time == record.time && audit::Dump(again->fields) == shown);
  REQUIRE(audit::PolicyKey(again->fields) == audit::PolicyKey(record.fields));
}

void ChangedByteIsFound(std::string log, const audit::Head& head, Dice& dice) {
  const size_t at = dice.Below(log.size());
  const bool last_newline = at + 1 == log.size();
  const char other = static_cast<char>(log[at] + 1 + dice.Below(255));
  const size_t how = dice.Below(3);
  log.replace(at, how == 0 ? 0 : 1, how == 1 ? 0 : 1, other);
  const Verdict verdict = Verify(log);
  REQUIRE(verdict.problem || (last_newline && verdict.torn_tail && verdict.head != head));
}

// Without its last record a log is merely shorter, and a prune record may account for its first.
void MovedRecordIsFound(std::vector<std::string> records, Dice& dice) {
  if (records.size() < 3) return;
  const size_t at = 1 + dice.Below(records.size() - 2);
  const size_t how = dice.Below(3);
  if (how == 0) records[at].clear();
  if (how == 1) records[at] += records[at];
  if (how == 2) std::swap(records[at], records[at + 1]);
  std::string log;
  for (const std::string& record : records) log += record;
  REQUIRE(Verify(log).problem);
}

// A reader that stops after any line, and goes on from its cursor, gets each line once.
void CursorMissesNothing(absl::string_view content) {
  const UniqueFd file = FileWith(content);
  const audit::Log log = {FdPath(file.get())};
  constexpr size_t kMaxLines = 32;
  std::vector<std::string> lines = LinesOf(content);
  lines.resize(std::min(lines.size(), kMaxLines));
  std::optional<audit::Position> at;
  for (const std::string& expected : lines) {
    const auto step = [&](const audit::Position& next, const audit::Record*,
                          absl::string_view line) {
      REQUIRE(line == expected);
      at = audit::ParseCursor(audit::CursorText({{"log", next}})).value().at("log");
      return absl::CancelledError();
    };
    REQUIRE(absl::IsCancelled(audit::ReadOn(log, at, step, [](absl::string_view) {})));
  }
  const std::vector<audit::Log> logs = {log};
  for (const audit::EarlierSpawn& spawn : audit::Survey(
           logs, {.since = absl::InfiniteFuture()}, [](const std::string&, const audit::Record&) {},
           [](absl::string_view) {})) {
    REQUIRE(spawn.offset == 0 || content.at(spawn.offset - 1) == '\n');
  }
}

// Whatever stands before it in a command line.
void PasswordIsBlanked(absl::string_view input) {
  std::vector<std::string> words = absl::StrSplit(input, '\n');
  words.insert(words.end(), {"x", "x", "--password", "hunter2"});
  REQUIRE(policy::BlankCommand(words).back() == policy::kBlank);
  REQUIRE(policy::WithoutTokens(words).back() == policy::kBlank);
  // No command in a script hides those after it.
  REQUIRE(
      policy::BlankCommand({"sh", "-c", "-u", absl::StrCat(input, "\n;;ls")})[3].ends_with(";ls"));
}

void Fuzz(absl::string_view input) {
  constexpr size_t kMaxRecords = 6;
  Verify(input);
  if (const std::optional<audit::Cursor> cursor = audit::ParseCursor(input))
    REQUIRE(audit::ParseCursor(audit::CursorText(*cursor)) == cursor);
  CursorMissesNothing(input);
  PasswordIsBlanked(input);
  audit::Head head;
  std::vector<std::string> records;
  std::string log;
  bool prunes = false;
  for (const std::string& line : LinesOf(input)) {
    if (line.size() < 2 || records.size() == kMaxRecords) continue;
    audit::Head next = head;
    const std::string chained = audit::Chain(line, absl::UnixEpoch(), next);
    const std::optional<audit::Record> record = audit::ParseRecord(chained);
    if (!record) continue;
    CheckRecord(*record);
    prunes |= audit::Text(record->fields, "event") == "prune";
    head = next;
    log += records.emplace_back(chained);
  }
  if (records.empty()) return;

  const Verdict sound = Verify(log);
  REQUIRE(!sound.problem && !sound.torn_tail && sound.head == head);
  Dice dice(input);
  ChangedByteIsFound(log, head, dice);
  MovedRecordIsFound(records, dice);
  // Only a prune record accounts for a missing start.
  if (records.size() > 1) REQUIRE(Verify(log.substr(records[0].size())).problem || prunes);
  // A crash is not tampering.
  REQUIRE(!Verify(log.substr(0, dice.Below(log.size()))).problem);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
