#include "client/cli/policy/sarif.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/text.h"

namespace spawnd::cli {
namespace {

using policy::Level;

constexpr char kRoot[] = "SRCROOT";

const char* SarifLevel(Level level) {
  return level >= Level::kHigh ? "error" : level == Level::kMedium ? "warning" : "note";
}

// GitHub's bands: high from 7, medium from 4, and low below that.
const char* SecuritySeverity(Level level) {
  return level == Level::kHigh ? "8.0" : level == Level::kMedium ? "5.0" : "2.0";
}

std::string UriPath(const std::string& path) {
  std::string uri;
  for (const char c : path) {
    const bool plain = absl::ascii_isalnum(c) || absl::StrContains("/-._~", c);
    uri += plain ? std::string(1, c) : absl::StrFormat("%%%02X", static_cast<unsigned char>(c));
  }
  return uri;
}

Json Text(const std::string& text) { return {{"text", ToUtf8(text)}}; }

Json ResultOf(const policy::Finding& finding, const std::string& root) {
  Json place;
  place["artifactLocation"] = {
      {"uri", UriPath(std::filesystem::path(finding.file).lexically_relative(root))},
      {"uriBaseId", kRoot}};
  // GitHub needs a line even where the whole file is at fault.
  const int line = std::max(finding.line, 1);
  place["region"] = {
      {"startLine", line}, {"endLine", line}, {"startColumn", std::max(finding.column, 1)}};
  const bool error = finding.level == Level::kError;
  Json result = {{"ruleId", finding.id},
                 {"level", SarifLevel(finding.level)},
                 {"message", Text(error ? finding.message : finding.message + " " + finding.fix)}};
  result["locations"][0]["physicalLocation"] = std::move(place);
  result["suppressions"] = Json::array();
  if (finding.accepted) {
    result["suppressions"][0] = {{"kind", "inSource"},
                                 {"justification", ToUtf8(*finding.accepted)}};
  }
  return result;
}

}  // namespace

Json ToSarif(const std::vector<policy::Finding>& findings, const std::set<std::string>& skipped,
             const std::string& root) {
  Json run;
  run["columnKind"] = "unicodeCodePoints";
  Json& driver = run["tool"]["driver"];
  driver["name"] = "spawnctl";
  driver["version"] = SPAWND_VERSION;

  for (const policy::Rule& rule : policy::Rules()) {
    Json entry = {{"id", rule.id},
                  {"shortDescription", Text(rule.title)},
                  {"fullDescription", Text(absl::StrCat(rule.title, ". ", rule.fix))},
                  {"help", Text(rule.fix)}};
    entry["defaultConfiguration"]["level"] = SarifLevel(rule.level);
    entry["properties"]["level"] = policy::NameOf(rule.level);
    if (rule.level != Level::kError) {
      entry["properties"]["tags"] = Json::array({"security"});
      entry["properties"]["security-severity"] = SecuritySeverity(rule.level);
    }
    driver["rules"].push_back(std::move(entry));
  }
  run["originalUriBaseIds"][kRoot]["uri"] = "file://" + UriPath(root == "/" ? root : root + "/");
  Json notes = Json::array();
  for (const std::string& what : skipped) {
    notes.push_back({{"level", "note"}, {"message", Text("Skipped " + what)}});
  }
  run["invocations"][0] = {{"executionSuccessful", true},
                           {"toolExecutionNotifications", std::move(notes)}};
  // GitHub ignores suppressions, and would open an alert for each.
  Json results = Json::array();
  Json accepted = Json::array();
  for (const policy::Finding& finding : findings)
    (finding.accepted ? accepted : results).push_back(ResultOf(finding, root));
  run["results"] = std::move(results);
  run["properties"]["accepted"] = std::move(accepted);
  Json log = {{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"}, {"version", "2.1.0"}};
  log["runs"][0] = std::move(run);
  return log;
}

}  // namespace spawnd::cli
