#include "client/cli/audit/stream.h"

#include <queue>

#include "audit/reader/skim.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/console.h"

namespace spawnd::cli {

absl::Status RecordStream::Add(const std::vector<audit::Log>& logs, std::optional<size_t> last) {
  for (const audit::Log& log : logs) {
    const std::string name = audit::NameOf(log);
    if (const auto known = cursors_.find(name); known != cursors_.end()) {
      following_ = true;
      known->second.files = log;
      continue;
    }
    size_t file = 0;
    uint64_t offset = 0;
    if (last) {
      file = log.size();
      size_t wanted = *last;
      do {
        const absl::StatusOr<uint64_t> found = audit::FindLastLines(log[--file], wanted);
        if (!audit::WasPruned(found.status(), log[file])) RETURN_IF_ERROR(found.status());
        offset = found.value_or(0);
      } while (wanted > 0 && file > 0);
    }
    cursors_.emplace(name, Cursor{log, audit::LineReader(log[file], offset), offset == 0});
  }
  return absl::OkStatus();
}

void RecordStream::Skip(absl::string_view why) {
  skipped_any_ = true;
  Complain("skipped: " + Printable(why));
}

bool RecordStream::Advance(Cursor& cursor) {
  while (true) {
    audit::LineReader& reader = cursor.reader;
    const uint64_t offset = reader.offset();
    const absl::StatusOr<bool> more = reader.Next();
    const auto damaged = [&](uint64_t line) {
      Skip(absl::StrCat(
          reader.path(),
          cursor.from_start ? absl::StrCat(":", line) : absl::StrCat(", at byte ", offset, ","),
          " is not a record. Run `spawnctl audit verify`."));
    };
    if (more.value_or(false)) {
      if (audit::IsOlder(reader.line(), since_)) continue;
      if (std::optional<audit::Record> record = audit::ParseRecord(reader.line())) {
        cursor.record = *std::move(record);
        return true;
      }
      damaged(reader.count());
      continue;
    }
    if (!more.ok() && (following_ || !audit::WasPruned(more.status(), reader.path())))
      Skip(more.status().message());
    const auto next = std::upper_bound(cursor.files.begin(), cursor.files.end(), reader.path());
    // Half a line at the very end may still be being written.
    if (next == cursor.files.end()) return false;
    if (more.ok() && !reader.line().empty()) damaged(reader.count() + 1);
    reader = audit::LineReader(*next);
    cursor.from_start = true;
  }
}

absl::Status RecordStream::Drain(const Visitor& visit) {
  using Entry = std::tuple<absl::Time, size_t, Cursor*>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> earliest;
  for (auto& [name, cursor] : cursors_) {
    if (Advance(cursor)) earliest.emplace(cursor.record.time, earliest.size(), &cursor);
  }
  while (!earliest.empty()) {
    const auto [time, rank, cursor] = earliest.top();
    earliest.pop();
    RETURN_IF_ERROR(visit(cursor->record, cursor->reader.line()));
    if (Advance(*cursor)) earliest.emplace(cursor->record.time, rank, cursor);
  }
  return absl::OkStatus();
}

}  // namespace spawnd::cli
