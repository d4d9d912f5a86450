// spawnctl doctor: tries what `run` would do, and names the fix for what fails.

#include <set>

#include "base/status.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/doctor/checks.h"

namespace spawnd::cli {
namespace doctor {
namespace {

// Those that `names` has, or all that the caller may use.
absl::StatusOr<Profiles> ChooseProfiles(const Client& client, std::set<std::string> names) {
  if (names.empty()) names.insert("");
  Profiles profiles;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const v1::DescribeResponse response, client.Describe(name));
    profiles.MergeFrom(response.profiles());
  }
  return profiles;
}

absl::StatusOr<Findings> RunChecks(const Arguments& arguments, Scratch& scratch) {
  Findings findings = {CheckSandbox(scratch)};
  const bool sandbox_works = findings.front().level != Level::kProblem;
  CheckKernel(findings);
  CheckCoreDumps(findings);
  const std::optional<Patient> patient =
      CheckSetup(arguments.global, scratch, sandbox_works, findings);
  if (!patient) return findings;
  if (const std::string& problem = patient->status.ceiling_problem(); !problem.empty()) {
    findings.push_back(ProblemFrom("ceiling", absl::UnknownError(problem), "Have root mend it."));
    return findings;
  }
  if (const std::string& path = patient->status.ceiling_path(); !path.empty())
    findings.push_back({Level::kOk, "ceiling", path + " bounds every profile"});

  const std::set<std::string> names(arguments.profiles.begin(), arguments.profiles.end());
  ASSIGN_OR_RETURN(const Profiles profiles, ChooseProfiles(patient->client, names));
  const bool any_ran = CheckProfiles(*patient, profiles, !names.empty(), findings);
  CheckLandlock(profiles, findings);
  // The caller of a system broker, or of one in another container, needs no sandbox of its own.
  if (Finding& probe = findings.front(); any_ran && probe.level == Level::kProblem) {
    probe.level = Level::kNote;
    probe.message = "the running broker makes them, but a private one could not: " + probe.message;
  }
  return findings;
}

}  // namespace
}  // namespace doctor

int DoctorCommand(const Arguments& arguments) {
  static doctor::Scratch scratch;
  if (const absl::Status opened = scratch.Open(); !opened.ok()) return CouldNotRun(opened);
  const absl::StatusOr<doctor::Findings> findings = doctor::RunChecks(arguments, scratch);
  Complain(scratch.Close().message());
  if (!findings.ok()) return CouldNotRun(findings.status());
  return doctor::ReportFindings(*findings, arguments.global.json);
}

}  // namespace spawnd::cli
