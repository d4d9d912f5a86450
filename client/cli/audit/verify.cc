#include "audit/reader/verify.h"

#include "audit/writer/record.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/audit/places.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

using audit::Value;

Value ToJson(const std::optional<audit::Flaw>& flaw) {
  if (!flaw) return nullptr;
  return {{"file", ToUtf8(flaw->file)},
          {"line", flaw->line},
          {"kind", flaw->kind},
          {"message", flaw->message}};
}

std::string Line(Tone tone, absl::string_view word, const audit::Flaw& flaw) {
  return absl::StrCat(Paint(tone, word), " ", Printable(flaw.file), ":", flaw.line, ": ",
                      flaw.message, " (", flaw.kind, ")\n");
}

std::string ToText(const std::string& directory, const audit::Verdict& verdict) {
  if (verdict.problem) return Line(Tone::kBad, "bad", *verdict.problem);
  std::string text = absl::StrCat(Paint(Tone::kGood, "ok"), " ", Printable(directory), ": ");
  absl::StrAppend(&text, verdict.first_seq == 0
                             ? "no records\n"
                             : absl::StrCat("records ", verdict.first_seq, " to ", verdict.head.seq,
                                            ", head ", verdict.head.hash, "\n"));
  if (verdict.first_seq > 1) text += "  Earlier records were pruned.\n";
  if (verdict.mended > 0) {
    absl::StrAppend(&text, "  Torn tails that were mended and recorded: ", verdict.mended, ".\n");
  }
  return verdict.torn_tail ? text + Line(Tone::kWarn, "note", *verdict.torn_tail) : text;
}

// Each log's directory and verdict.
using Verdicts = std::vector<std::pair<std::string, audit::Verdict>>;

absl::StatusOr<Verdicts> Judge(const std::vector<std::string>& places,
                               std::set<std::string>& heads) {
  Verdicts verdicts;
  const std::set<std::string> wanted = heads;
  // A listing that was made while a broker rotated its log may lack a file.
  const absl::Status gap = absl::AbortedError("a file is missing");
  const absl::Status read =
      audit::ReadLogs(places, [&](const std::vector<audit::Log>& logs) -> absl::Status {
        verdicts.clear();
        heads = wanted;
        bool whole = true;
        for (const audit::Log& log : logs) {
          ASSIGN_OR_RETURN(const audit::Verdict verdict, audit::Verify(log, heads));
          whole &= !verdict.problem || verdict.problem->kind != absl::string_view("removed_file");
          verdicts.emplace_back(Dirname(log[0]), verdict);
        }
        return whole ? absl::OkStatus() : gap;
      });
  if (read != gap) RETURN_IF_ERROR(read);
  return verdicts;
}

absl::StatusOr<int> Verify(const Arguments& arguments) {
  std::set<std::string> heads(arguments.audit.heads.begin(), arguments.audit.heads.end());
  for (const std::string& head : heads) {
    if (audit::IsHash(head)) continue;
    return absl::InvalidArgumentError(
        Quoted(head) + " is not a head. Give its 64 hexadecimal digits, as the journal has them.");
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> places, AuditDirectories(arguments));
  ASSIGN_OR_RETURN(const Verdicts verdicts, Judge(places, heads));
  bool sound = true;
  std::string text;
  Value reports = Value::array();
  for (const auto& [directory, verdict] : verdicts) {
    sound &= !verdict.problem;
    text += ToText(directory, verdict);
    reports.push_back({{"directory", ToUtf8(directory)},
                       {"first_seq", verdict.first_seq},
                       {"last_seq", verdict.head.seq},
                       {"head", verdict.head.hash},
                       {"mended", verdict.mended},
                       {"torn_tail", ToJson(verdict.torn_tail)},
                       {"problem", ToJson(verdict.problem)}});
  }
  for (const std::string& head : heads) {
    sound = false;
    absl::StrAppend(&text, Paint(Tone::kBad, "bad"), " no good record has the head ", head,
                    ": the log was cut or rewritten, unless that record has been pruned\n");
  }
  if (arguments.global.json) {
    const Value report = {{"ok", sound}, {"logs", reports}, {"missing_heads", heads}};
    text = report.dump(2, ' ', /*ensure_ascii=*/true) + "\n";
  }
  const int code = Report(text);
  return code != 0 || sound ? code : kExitFindings;
}

}  // namespace

int AuditVerifyCommand(const Arguments& arguments) {
  const absl::StatusOr<int> code = Verify(arguments);
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace spawnd::cli
