#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "helpers/proxy/text/target.h"

// What git and Git LFS say over HTTP. Malformed input throws a Refusal.
namespace spawnd::proxy {

// The start of a request to git-receive-pack: see gitprotocol-pack(5).
struct Push {
  struct Update {
    std::string ref;
    bool deletes;
    std::string old_id;
    std::string new_id;
  };
  std::vector<Update> updates;  // None in the probe that comes before a large push.
  bool merges = false;          // One of its options asks a forge to merge it into another branch.
  std::vector<std::string> options;
  bool wants_report = false;
  bool side_band = false;
};

// Unset if `start` ends before its updates and options do.
std::optional<Push> ReadPush(absl::string_view start);

// The reply from which git prints a reason beside each ref. `reasons` lacks those that were
// allowed.
std::string RejectionOf(const Push& push, const std::map<std::string, std::string>& reasons);

// Whether a request to the batch endpoint asks to upload.
bool IsLfsUpload(absl::string_view body);

// Takes the credentials out of a batch's reply, for the transfers that go to one of `own` hosts.
// There the client is to use its placeholder, and so meet the rules.
std::string WithoutLfsCredentials(absl::string_view body,
                                  absl::FunctionRef<bool(const Endpoint&)> own);

}  // namespace spawnd::proxy
