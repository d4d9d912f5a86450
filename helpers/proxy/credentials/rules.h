#pragma once

#include <optional>
#include <string>
#include <vector>

#include "helpers/proxy/credentials/keyring.h"
#include "helpers/proxy/exchange.h"

namespace spawnd::proxy {

// The request as rules see it.
requests::Request ToJudge(const Head& head, const Endpoint& endpoint);

// With "*" for each placeholder, for a message or a record.
std::string WithoutPlaceholders(absl::string_view text);

// Holds one request to the rules of the credentials that it uses. It reads as much of the body as
// they need, and throws a Refusal if that or the header is outside them.
class RuleCheck {
 public:
  // The most of a body that is read before any of it is sent.
  static constexpr size_t kMaxReadBytes = 1 << 20;

  RuleCheck(RequestBody& body, const Head& head, const Endpoint& endpoint)
      : body_(body), head_(head), request_(ToJudge(head, endpoint)) {}

  Task<> Check(const Credential& credential);

  // A push is refused with this reply in place of a 403, so that git prints the reasons.
  struct Rejection {
    WholeReply reply;
    std::string message;
  };
  std::optional<Rejection> rejection;
  std::vector<std::string> refs;  // Of a push.
  bool lfs_batch = false;
  bool watch_body = false;  // What has not been read must go through a BodyWatch.

 private:
  Task<std::string> WholeBody(const char* what);
  Task<> CheckPush(const Credential& credential);

  RequestBody& body_;
  const Head& head_;
  const requests::Request request_;
};

}  // namespace spawnd::proxy
