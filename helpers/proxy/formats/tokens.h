#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "helpers/proxy/text/scrubber.h"

// OAuth's messages to and from a token endpoint, each in JSON or as a form.
namespace spawnd::proxy {

// A login's placeholders share this many digits of their ids with the login's own.
inline constexpr size_t kOwnerDigits = 22;

struct TokenRequest {
  // Throws a Refusal if it is malformed.
  static TokenRequest Read(absl::string_view body);
  // The request to send for it. A refresh has `refresh_token`, and only the parameters that are
  // known to name no other account.
  std::string Body(const std::string& refresh_token) const;
  const char* type() const {
    return is_json ? "application/json" : "application/x-www-form-urlencoded";
  }

  bool is_json = false;
  std::string fields;  // As a JSON object.
  std::string grant;
  std::string refresh_token;  // Empty unless it is a refresh.
};

// One account's tokens, as the broker keeps them.
class Login {
 public:
  // `id` is that of the login's placeholder. Null if `text` is no record of this version.
  static std::optional<Login> FromRecord(absl::string_view text, const std::string& id);
  // From a token endpoint's reply, which follows `earlier` if that is not null. Unset if it grants
  // nothing. Throws a Refusal if it is malformed.
  static std::optional<Login> FromReply(absl::string_view body, const Login* earlier,
                                        const std::string& refresh_token, const std::string& id);

  std::string Record() const;
  // Overwrites, in all but its tokens, what a request may have had echoed.
  void Scrub(Scrubber& scrubber);
  // The reply that a worker gets, with a placeholder for each token.
  std::string Reply(absl::Time now) const;
  const char* reply_type() const {
    return is_json_ ? "application/json" : "application/x-www-form-urlencoded";
  }

  // Whether a worker that is behind can be given these tokens and needs no newer.
  bool IsFresh(absl::Time now) const;

  // Which generation a placeholder for a refresh token is of. Unset if `id` is no such one's.
  static std::optional<uint32_t> GenerationOf(const std::string& id);

  uint32_t generation = 1;
  std::string url;     // The endpoint's.
  std::string origin;  // A hash of the request that began it.
  absl::Time time;     // Of the latest reply.
  // These follow from the rest.
  std::string refresh_token;
  std::map<std::string, std::string> tokens;  // All but refresh tokens, by placeholder id.
  std::vector<std::string> all_tokens;        // To be hidden in replies.

 private:
  void Index();

  std::string id_;
  std::string fields_;  // The latest reply's, as a JSON object.
  bool is_json_ = true;
};

// A reply that grants nothing, with any token in it overwritten. If it cannot be read, it is only
// an error that gives its status.
std::string WithoutTokens(absl::string_view body, int status);

}  // namespace spawnd::proxy
