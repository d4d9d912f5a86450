#include "audit/reader/verify.h"

#include "audit/writer/lines.h"
#include "audit/writer/record.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::audit {
namespace {

std::string Missing(uint64_t first, uint64_t last) {
  return first == last ? absl::StrCat("record ", first, " is missing")
                       : absl::StrCat("records ", first, " to ", last, " are missing");
}

class Verifier {
 public:
  Verifier(const Log& log, std::set<std::string>& heads) : log_(log), heads_(heads) {}

  absl::StatusOr<Verdict> Run() {
    for (const std::string& path : log_) {
      RETURN_IF_ERROR(CheckFile(path));
      if (verdict_.problem) return verdict_;
    }
    if (!start_explained_) {
      verdict_.problem = {first_file_, 1, "removed_file",
                          Missing(1, start_.seq) + ", and no prune record accounts for that"};
    }
    return verdict_;
  }

 private:
  absl::Status CheckFile(const std::string& path) {
    LineReader reader(path);
    while (!verdict_.problem) {
      ASSIGN_OR_RETURN(const bool more, reader.Next());
      if (more) {
        RETURN_IF_ERROR(CheckLine(reader));
        continue;
      }
      if (reader.line().empty()) break;
      // A writer mends a file before it begins the next.
      if (path == log_.back() && IsTorn(reader.line(), verdict_.head)) {
        verdict_.torn_tail = {path, reader.count() + 1, "torn",
                              "the last line was cut short, as a crash leaves it. No whole record "
                              "is affected, and the next broker to write will record it"};
      } else {
        verdict_.problem = {path, reader.count() + 1, "edited",
                            "the line has no end, and is not what a crash leaves"};
      }
      break;
    }
    return absl::OkStatus();
  }

  absl::Status CheckLine(const LineReader& reader) {
    const auto fail = [&](const char* kind, std::string message) {
      verdict_.problem = {reader.path(), reader.count(), kind, std::move(message)};
      return absl::OkStatus();
    };
    const std::optional<Link> link = LinkOf(reader.line());
    if (!link || link->head.seq == 0) return fail("edited", "the line is not a chained record");
    const uint64_t seq = link->head.seq;
    if (!MatchesItsHash(reader.line())) {
      return fail("edited", absl::StrCat("record ", seq, " does not match its hash"));
    }
    const std::optional<Record> record = ParseRecord(reader.line());
    if (!record) return fail("edited", "the line is not a well-formed record");

    Head& head = verdict_.head;
    if (verdict_.first_seq == 0) {
      verdict_.first_seq = seq;
      first_file_ = reader.path();
      if (seq > 1) start_ = head = {seq - 1, link->prev};
      start_explained_ = seq == 1;
      heads_.erase(start_.hash);
    }
    const uint64_t named = FirstSeqOf(Basename(reader.path())).value_or(seq);
    // The first that should be here.
    const uint64_t due = reader.count() == 1 ? std::min(named, head.seq + 1) : head.seq + 1;
    if (seq > due) {
      ASSIGN_OR_RETURN(const bool elsewhere, Holds(due));
      if (elsewhere) {
        return fail("reordered", absl::StrCat("record ", seq, " stands where ", due, " should"));
      }
      const bool whole_files = reader.count() == 1 && named == seq;
      return fail(whole_files ? "removed_file" : "removed_record",
                  Missing(due, seq - 1) +
                      (whole_files ? ": a file was removed, or the end of the one before" : ""));
    }
    if (seq <= head.seq || (reader.count() == 1 && named != seq)) {
      return fail("reordered", absl::StrCat("record ", seq, " is repeated or out of place"));
    }
    if (link->prev != head.hash) {
      return fail("edited", absl::StrCat("record ", seq,
                                         " does not follow from the one before: "
                                         "one of the two was replaced"));
    }
    head = link->head;
    heads_.erase(head.hash);
    Note(record->fields);
    return absl::OkStatus();
  }

  void Note(const Value& fields) {
    const std::string event = Text(fields, "event");
    if (event == "torn") ++verdict_.mended;
    const Value& last = Field(fields, "last_seq");
    if (event != "prune" || !last.is_number_unsigned()) return;
    // A crash can leave some of the files that it names.
    start_explained_ |= last.get<uint64_t>() > start_.seq ||
                        Head{last.get<uint64_t>(), Text(fields, "last_hash")} == start_;
  }

  absl::StatusOr<bool> Holds(uint64_t seq) const {
    for (const std::string& path : log_) {
      for (LineReader reader(path);;) {
        ASSIGN_OR_RETURN(const bool more, reader.Next());
        if (!more) break;
        if (LinkOf(reader.line()).value_or(Link()).head.seq == seq) return true;
      }
    }
    return false;
  }

  const Log& log_;
  std::set<std::string>& heads_;
  Verdict verdict_;
  std::string first_file_;
  Head start_;  // What the first record follows.
  bool start_explained_ = true;
};

}  // namespace

absl::StatusOr<Verdict> Verify(const Log& log, std::set<std::string>& heads) {
  return Verifier(log, heads).Run();
}

}  // namespace spawnd::audit
