#ifndef SPAWND_CLIENT_CLI_POLICY_SARIF_H_
#define SPAWND_CLIENT_CLI_POLICY_SARIF_H_

#include <set>
#include <string>
#include <vector>

#include "client/cli/json.h"
#include "policy/analysis/findings.h"

namespace spawnd::cli {

// SARIF 2.1.0. Files are named from the directory `root`.
Json ToSarif(const std::vector<policy::Finding>& findings, const std::set<std::string>& skipped,
             const std::string& root);

}  // namespace spawnd::cli

#endif  // SPAWND_CLIENT_CLI_POLICY_SARIF_H_
