#pragma once

#include <set>
#include <string>
#include <vector>

#include "client/cli/json.h"
#include "policy/review/findings.h"

namespace spawnd::cli {

// SARIF 2.1.0. Files are named from the directory `root`.
Json ToSarif(const std::vector<policy::Finding>& findings, const std::set<std::string>& skipped,
             const std::string& root);

}  // namespace spawnd::cli
