#include "audit/reader/cursor.h"

#include "absl/algorithm/container.h"
#include "audit/writer/chain.h"
#include "audit/writer/lines.h"
#include "base/digest/digest.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::audit {
namespace {

std::string FileOf(const std::string& path) { return ToUtf8(Basename(path)); }

// A damaged line has no number of its own, and takes the one after `last`.
uint64_t SeqOf(const std::optional<Record>& record, uint64_t last) {
  const bool numbered = record && Field(record->fields, "seq").is_number_unsigned();
  return numbered ? Field(record->fields, "seq").get<uint64_t>() : last + 1;
}

// Where reading goes on.
struct Resumption {
  Log::const_iterator file;
  uint64_t offset = 0;
  bool follows = true;  // From the position. If not, the log has been cut short or replaced.
};

absl::StatusOr<Resumption> Resume(const Log& log, const Position& at) {
  const auto file =
      absl::c_find_if(log, [&at](const std::string& path) { return FileOf(path) == at.file; });
  // Pruning leaves only later files.
  if (file == log.end())
    return Resumption{log.begin(), 0, FirstSeqOf(Basename(log[0])).value_or(0) > at.seq};
  if (at.digest.empty()) return Resumption{file};
  LineReader reader(*file, at.offset);
  const absl::StatusOr<bool> more = reader.Next();
  if (WasPruned(more.status(), *file)) return Resumption{file + 1};
  RETURN_IF_ERROR(more.status());
  const bool same = *more && Sha256Hex(reader.line()) == at.digest;
  return Resumption{file, same ? reader.offset() : 0, same};
}

}  // namespace

std::string CursorText(const Cursor& cursor) {
  Value logs = Value::object();
  for (const auto& [name, at] : cursor) {
    logs[name] = {{"file", at.file}, {"offset", at.offset}, {"sha256", at.digest}, {"seq", at.seq}};
  }
  return Dump({{"spawnd_cursor", 1}, {"logs", logs}}) + "\n";
}

std::optional<Cursor> ParseCursor(absl::string_view text) {
  const Value whole = Value::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false);
  const Value& logs = Field(whole, "logs");
  if (Field(whole, "spawnd_cursor") != 1 || !logs.is_object()) return std::nullopt;
  Cursor cursor;
  for (const auto& item : logs.items()) {
    const Value& at = item.value();
    if (!Field(at, "file").is_string() || !Field(at, "offset").is_number_unsigned() ||
        !Field(at, "sha256").is_string() || !Field(at, "seq").is_number_unsigned()) {
      return std::nullopt;
    }
    cursor[item.key()] = {Text(at, "file"), Field(at, "offset").get<uint64_t>(), Text(at, "sha256"),
                          Field(at, "seq").get<uint64_t>()};
  }
  return cursor;
}

absl::StatusOr<std::optional<Position>> PositionBeforeLast(const Log& log, size_t count) {
  size_t wanted = std::max(count, count + 1);
  for (auto path = log.rbegin(); path != log.rend(); ++path) {
    const absl::StatusOr<uint64_t> offset = FindLastLines(*path, wanted);
    if (WasPruned(offset.status(), *path)) break;
    RETURN_IF_ERROR(offset.status());
    if (wanted > 0) continue;
    LineReader reader(*path, *offset);
    RETURN_IF_ERROR(reader.Next().status());
    return std::optional(Position{FileOf(*path), *offset, Sha256Hex(reader.line()),
                                  SeqOf(ParseRecord(reader.line()), 0)});
  }
  return std::optional<Position>();
}

absl::Status ReadOn(
    const Log& log, std::optional<Position> at,
    absl::FunctionRef<absl::Status(const Position&, const Record*, absl::string_view line)> step,
    absl::FunctionRef<void(absl::string_view)> warn) {
  ASSIGN_OR_RETURN(Resumption next, at ? Resume(log, *at) : Resumption{log.begin()});
  if (!next.follows) {
    warn(absl::StrCat("the log in ", NameOf(log), " no longer has the cursor's record ", at->seq,
                      ": it was cut short or replaced. Reading on from the start of ", *next.file,
                      "."));
    at = Position{.file = FileOf(*next.file),
                  .seq = FirstSeqOf(Basename(*next.file)).value_or(1) - 1};
    RETURN_IF_ERROR(step(*at, nullptr, ""));
  }
  // Any other file may be a query's output, with gaps.
  const bool chained = FirstSeqOf(Basename(log[0])).has_value();
  for (; next.file != log.end(); ++next.file) {
    const std::string& path = *next.file;
    const std::string file = FileOf(path);
    for (LineReader reader(path, std::exchange(next.offset, 0));;) {
      const uint64_t offset = reader.offset();
      const absl::StatusOr<bool> more = reader.Next();
      if (WasPruned(more.status(), path)) break;
      RETURN_IF_ERROR(more.status());
      // Half a line at the very end may still be being written.
      if (!*more && (reader.line().empty() || path == log.back())) break;
      const std::optional<Record> record = *more ? ParseRecord(reader.line()) : std::nullopt;
      if (!record)
        warn(absl::StrCat("skipped: ", path, ", at byte ", offset,
                          ", is not a record. Run `spawnctl audit verify`."));
      if (!*more) break;
      const uint64_t seq = SeqOf(record, at ? at->seq : 0);
      if (chained && at && seq > at->seq + 1) {
        warn(absl::StrCat(
            "records ", at->seq + 1, " to ", seq - 1, " of ", NameOf(log),
            " were pruned or removed before they were read. Keep the log for longer."));
      }
      at = Position{file, offset, Sha256Hex(reader.line()), seq};
      RETURN_IF_ERROR(step(*at, record ? &*record : nullptr, reader.line()));
    }
  }
  return absl::OkStatus();
}

}  // namespace spawnd::audit
