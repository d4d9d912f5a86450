#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/cli/arguments.h"
#include "policy/review/diff/changes.h"
#include "policy/review/review.h"

namespace spawnd::cli {

// `file` if it is not empty, else --policy, else the broker's default. It is a readable file.
absl::StatusOr<std::string> PolicyPath(const Arguments& arguments, const std::string& file = "");

absl::StatusOr<policy::ReviewOptions> ReviewOptionsFor(const Arguments& arguments,
                                                       const std::string& path);

// Both of those, and Review::Load().
absl::StatusOr<std::unique_ptr<policy::Review>> LoadReview(const Arguments& arguments,
                                                           const std::string& file = "");

// Whether a broker that is running has loaded another version of the review's files.
bool BrokerDiffers(const Arguments& arguments, const policy::Review& review);

// The lines that start a report if so.
std::string BrokerDiffersText();

// "FILE:LINE", with the file named from the policy's directory if it lies there.
std::string Where(const policy::Review& review, const policy::Origins::Place& place);

// The lines that end a report: what was not looked at. Empty if all was.
std::string SkippedText(const policy::Review& review);

// In diff.cc: "widens", "narrows" or "neutral", and what `policy diff` prints.
const char* NameOf(policy::Change::Direction direction);
std::string ChangesText(const policy::Review& old, const policy::Review& now,
                        const std::vector<policy::Change>& all);

}  // namespace spawnd::cli
