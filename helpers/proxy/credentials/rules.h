#pragma once

#include <optional>
#include <string>
#include <vector>

#include "helpers/proxy/credentials/keyring.h"
#include "helpers/proxy/exchange.h"
#include "helpers/proxy/formats/git.h"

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

  // The request as an approver is shown it.
  Task<FromProxy::Use> ToApprove(const Credential& credential);
  // Sets `rejection`, unless this is no push or git would not print it.
  void Reject(const std::string& message);

  // A push is refused with this reply in place of a 403, so that git prints the reasons.
  struct Rejection {
    WholeReply reply;
    std::string message;
  };
  std::optional<Rejection> rejection;
  std::vector<std::string> refs;  // Of a push.
  std::set<std::string> asking;   // The names of the credentials whose use here needs approval.
  bool lfs_batch = false;
  bool watch_body = false;  // What has not been read must go through a BodyWatch.

 private:
  Task<std::string> WholeBody(const char* what);
  // Returns whether it needs approval. `asks` is the verdict on its path.
  Task<bool> CheckPush(const Credential& credential, bool asks);
  Task<std::string> BodyToApprove();
  void Reject(const std::map<std::string, std::string>& reasons);

  RequestBody& body_;
  const Head& head_;
  const requests::Request request_;
  std::optional<Push> push_;
  bool read_whole_ = false;
};

}  // namespace spawnd::proxy
