#include "client/cli/audit/printer.h"

#include <unistd.h>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

using audit::Field;
using audit::List;
using audit::Text;
using audit::Value;

bool IsPlainAscii(absl::string_view text) { return absl::c_all_of(text, absl::ascii_isprint); }

// Quoted unless it is plain, so that a caller's word cannot pass for another field.
std::string Word(const Value& value) {
  std::string text = Text(value);
  const bool plain = IsPlainAscii(text) && text.find_first_of(" \"\\(") == std::string::npos;
  return plain && !text.empty() ? text : audit::Dump(value);
}

std::string Cell(const Value& value) { return Text(value).empty() ? "-" : Word(value); }

std::string Traffic(const Value& fields, bool use) {
  const std::string port = Text(fields, "remote_port");
  const std::string place = absl::StrCat(
      Text(fields, "remote_host"), use && port == "443" ? "" : ":" + port, Text(fields, "path"));
  std::vector<std::string> parts = {Word(place)};
  if (use) parts.insert(parts.begin(), Cell(Field(fields, "method")));
  for (const char* key : {"name", "status", "bytes_sent", "bytes_received"}) {
    if (fields.contains(key)) parts.push_back(absl::StrCat(key, "=", Word(Field(fields, key))));
  }
  for (const Value& ref : List(fields, "refs")) parts.push_back("ref=" + Word(ref));
  if (fields.contains("first")) parts.emplace_back("(announced: its first use there)");
  if (const Value& count = Field(fields, "count"); count.is_number() && count > 1)
    parts.push_back(
        absl::StrCat("(", Text(count), " times since ", Cell(Field(fields, "since")), ")"));
  return absl::StrJoin(parts, " ");
}

// What was asked, and what came of it.
std::string Approval(const Value& fields) {
  std::vector<std::string> parts;
  for (const char* key : {"id", "outcome", "keep"}) {
    if (fields.contains(key)) parts.push_back(absl::StrCat(key, "=", Word(Field(fields, key))));
  }
  const Value& approver = Field(fields, "approver");
  if (!approver.is_null())
    parts.push_back("by=" + Cell(Field(approver, approver.contains("user") ? "user" : "uid")));
  parts.push_back("kind=" + Cell(Field(fields, "kind")));
  if (fields.contains("remote_host")) {
    parts.push_back(Traffic(fields, fields.contains("method")));
  } else {
    for (const Value& word : List(fields, "argv")) parts.push_back(Word(word));
  }
  return absl::StrJoin(parts, " ");
}

std::string Details(const Value& fields, const std::string& event) {
  if (event == "question" || event == "answer") return Approval(fields);
  std::vector<std::string> parts;
  for (const Value& word : List(fields, "argv")) parts.push_back(Word(word));
  std::vector<std::string> held;
  for (const Value& secret : List(fields, "secrets")) held.push_back(Cell(Field(secret, "name")));
  if (fields.contains("ssh_agent")) held.emplace_back("ssh-agent");
  if (fields.contains("login")) held.push_back("ssh:" + Cell(Field(fields, "target")));
  if (!held.empty()) parts.push_back(absl::StrCat("(with ", absl::StrJoin(held, ", "), ")"));
  if (fields.contains("restrict"))
    parts.push_back(absl::StrCat("(narrowed ", audit::Dump(Field(fields, "restrict")), ")"));
  if (fields.contains("approval"))
    parts.push_back(absl::StrCat("(approval ", Cell(Field(fields, "approval")), ")"));
  const Value& labels = Field(fields, "labels");
  if (!labels.empty()) parts.push_back(absl::StrCat("(labels ", audit::Dump(labels), ")"));
  if (event == "spawn") return absl::StrJoin(parts, " ");
  if (event == "use" || event == "connect") return Traffic(fields, event == "use");
  if (event == "policy") parts.push_back(Cell(Field(fields, "policy")).substr(0, 12));
  for (const char* key :
       {"sandbox",     "cause",   "exit_code", "signal",  "wall_ms",   "loaded",
        "reason",      "program", "key",       "purpose", "namespace", "user",
        "remote_host", "files",   "count",     "counts",  "bytes",     "project",
        "profiles",    "id",      "path",      "what",    "name",      "message"}) {
    const Value& value = Field(fields, key);
    if (!value.is_null()) parts.push_back(absl::StrCat(key, "=", Word(value)));
  }
  return absl::StrJoin(parts, " ");
}

Tone ToneOf(const std::string& event) {
  if (event == "spawn" || event == "signature" || event == "use") return Tone::kGood;
  if (event == "refusal" || event == "denied") return Tone::kBad;
  const bool warns =
      event == "notice" || event == "question" || event == "suppressed" || event == "torn";
  return warns ? Tone::kWarn : Tone::kPlain;
}

}  // namespace

std::string RecordPrinter::Format(const audit::Record& record, absl::string_view line,
                                  absl::string_view note) {
  static constexpr size_t kWidest = 32;
  const Value& fields = record.fields;
  // As it stands, so that its hash holds, unless it is not what a broker would write.
  if (json_) return (IsPlainAscii(line) ? std::string(line) : audit::Dump(fields)) + "\n";
  const std::string event = Text(fields, "event");
  const Value& caller = Field(fields, "caller");
  using Row = std::array<std::string, 7>;
  const Row row = {absl::FormatTime("%Y-%m-%dT%H:%M:%S%Ez", record.time, zone_),
                   Cell(Field(fields, "host")),
                   Cell(Field(fields, "event")),
                   Cell(Field(caller, caller.contains("user") ? "user" : "uid")) +
                       (caller.contains("parent") ? "/" + Cell(Field(caller, "parent")) : ""),
                   Cell(Field(fields, "profile")),
                   Cell(Field(fields, "spawn_id")),
                   absl::StrCat(Details(fields, event), note.empty() ? "" : " ", note)};
  std::string text;
  const auto add = [&](const Row& cells, const std::array<Tone, 7>& tones) {
    for (size_t i = 0; i < cells.size(); ++i) {
      widths_[i] = std::max(widths_[i], std::min(cells[i].size(), kWidest));
      text += Paint(tones[i], cells[i]);
      if (i + 1 == cells.size()) break;
      text.append(2 + widths_[i] - std::min(widths_[i], cells[i].size()), ' ');
    }
    text += '\n';
  };
  if (!std::exchange(begun_, true)) {
    for (size_t i = 0; i < 2; ++i) widths_[i] = std::min(row[i].size(), kWidest);
    std::array<Tone, 7> bold;
    bold.fill(Tone::kBold);
    add({"TIME", "HOST", "EVENT", "CALLER", "PROFILE", "SPAWN", "DETAILS"}, bold);
  }
  add(row, {Tone::kDim, Tone::kDim, ToneOf(event), Tone::kPlain, Tone::kBold, Tone::kDim});
  return text;
}

absl::Status RecordPrinter::Print(const audit::Record& record, absl::string_view line) {
  return Write(Format(record, line));
}

absl::Status RecordPrinter::Write(absl::string_view formatted) {
  constexpr size_t kBatchBytes = 32 << 10;
  absl::StrAppend(&pending_, formatted);
  return pending_.size() < kBatchBytes ? absl::OkStatus() : Flush();
}

absl::Status RecordPrinter::Flush() {
  const bool written = WriteFully(STDOUT_FILENO, std::exchange(pending_, ""));
  return written ? absl::OkStatus() : ErrnoError("cannot write the output");
}

}  // namespace spawnd::cli
