#include "helpers/proxy/credentials/secret_request.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/digest/digest.h"
#include "helpers/proxy/formats/ambiguity.h"
#include "helpers/proxy/formats/git.h"

namespace spawnd::proxy {
namespace {

// Of a body whose hash AWS is to work out, which no header gives.
constexpr size_t kMaxSignedBytes = 16 << 20;
constexpr size_t kMaxLfsReplyBytes = 4 << 20;
// A request that is held with more counts as an upload.
constexpr size_t kSmallBodyBytes = 64 << 10;

void CheckNotWithheld(const Credential& credential) {
  if (!credential.entry.withheld()) return;
  throw Refusal(403,
                absl::StrCat("this run is narrowed, and lacks ", credential.label(),
                             ". Name it with --only-secret, and its hosts with any --only-host."),
                "RESTRICTED");
}

// Only by a rule that spells out such a host.
bool MayMint(const Credential& lease, const requests::Request& request) {
  requests::Strings rules;
  for (const std::string& rule : lease.entry.requests()) {
    if (absl::StrContains(rule, " sts") || absl::StrContains(rule, " iam")) rules.push_back(rule);
  }
  return requests::Scope({.requests = rules}).Judge(request).kind == requests::Verdict::kAllowed;
}

}  // namespace

void CheckUpgrade(const Head& head, bool only_web_socket) {
  const std::string protocols =
      absl::AsciiStrToLower(absl::StrJoin(ValuesOf(head.fields, "Upgrade"), ","));
  if (!head.upgrade || (only_web_socket ? protocols == "websocket" && head.method == "GET"
                                        : !absl::StrContains(protocols, "h2") &&
                                              !absl::StrContains(protocols, "tls")))
    return;
  throw Refusal(403,
                "this upgrade would hide the connection's requests from the proxy. Stay with "
                "HTTP/1.1 or a WebSocket.",
                "REQUEST_NOT_ALLOWED");
}

void AskForPlainReply(Head& head) {
  Remove(head.fields, "Accept-Encoding");
  Remove(head.fields, "Sec-WebSocket-Extensions");
  head.fields.push_back({"Accept-Encoding", "identity"});
  for (Field& field : head.fields) {
    if (field.Is("grpc-accept-encoding")) field.value = "identity";
  }
}

SecretRequest::SecretRequest(Services& services, ProxyConnection& connection, RequestBody& body,
                             Head head, const Endpoint& endpoint, Asking& asking)
    : services_(services),
      connection_(connection),
      body_(body),
      asking_(asking),
      head_(std::move(head)),
      endpoint_(endpoint),
      epoch_(services.keyring.epoch()),
      swaps_(services.keyring, endpoint),
      rules_(body, head_, endpoint) {}

Task<> SecretRequest::FindCredentials() {
  for (const SharedCredential& one : swaps_.here()) {
    if (IsIssuedAt(one->entry, endpoint_) && one->entry.token_path() == head_.target) issuer_ = one;
  }
  for (const SharedCredential& one : swaps_.here()) {
    if (IsIssuedAt(one->entry, endpoint_) && (issuer_ == nullptr || issuer_ == one))
      TokenExchange::CheckTarget(*one, head_);
  }
  swaps_.FindInHead(head_);
  if (issuer_ != nullptr) CheckNotWithheld(*issuer_);
  const bool exclusive = services_.keyring.IsExclusive(endpoint_);
  // A token request may name its OAuth client in a header.
  if (exclusive && issuer_ == nullptr) swaps_.CheckNoOtherCredential(head_);
  const auto limited = [](const SharedCredential& one) { return one->scope.limited(); };
  CheckUpgrade(head_, exclusive || issuer_ != nullptr || absl::c_any_of(swaps_.used, limited));
  if (!swaps_.MayBeInForm(head_)) co_return;
  co_await body_.Read(RuleCheck::kMaxReadBytes);
  swaps_.FindInForm(body_.bytes());
  if (swaps_.in_form && !body_.done())
    throw Refusal(413,
                  "a form that holds a placeholder may have 1 MiB at most. Send less at once.");
}

Task<> SecretRequest::PrepareSigning(const Credential& lease) {
  Signing signing = ReadSigning(head_);
  const bool may_mint = signing.service == "sts" || signing.service == "iam";
  if (signing.payload.empty() || may_mint) {
    co_await body_.Read(kMaxSignedBytes);
    if (!body_.done()) {
      throw Refusal(413,
                    "the proxy cannot sign this request for AWS: its body is over 16 MiB, and has "
                    "no X-Amz-Content-SHA256. Send that header, or less at once.",
                    "CANNOT_SIGN");
    }
  }
  if (signing.payload.empty()) signing.payload = Sha256Hex(body_.bytes());
  if (AsksForKeys(head_, signing, body_.bytes()) && !MayMint(lease, ToJudge(head_, endpoint_))) {
    throw Refusal(
        403,
        absl::StrCat("this request could give the worker AWS keys of its own, which need no proxy. "
                     "Assume the role in aws.command instead. Or add \"",
                     head_.method, " ", endpoint_.ToString(443),
                     "/\" to aws.requests, which must then list every other request too."),
        "REQUEST_NOT_ALLOWED");
  }
  signing_ = std::move(signing);
}

Task<> SecretRequest::AwaitApproval(const Credential& credential) {
  const std::pair<uint64_t, std::string> key(epoch_, credential.entry.name());
  const FromProxy::Use use = co_await rules_.ToApprove(credential);
  const bool uploads = !body_.done() || body_.bytes().size() > kSmallBodyBytes;
  try {
    while (!stale() && !asking_.approved.contains(key)) {
      const bool approved = co_await services_.broker.Approves(endpoint_, use, connection_.inside,
                                                               uploads, asking_.deadline);
      if (approved) asking_.approved.insert(key);
    }
  } catch (const Refusal& refusal) {
    if (refusal.reason == nullptr) rules_.Reject(refusal.message);
    if (!rules_.rejection) throw;
  }
}

Task<std::optional<WholeReply>> SecretRequest::Prepare() {
  try {
    co_return co_await Judge();
  } catch (Refusal& refusal) {
    refusal.secret = about_;
    throw;
  }
}

Task<std::optional<WholeReply>> SecretRequest::Judge() {
  co_await FindCredentials();
  for (const SharedCredential& one : swaps_.used) CheckNotWithheld(*one);
  for (const std::string& message : swaps_.unswapped)
    services_.broker.Deny(PLACEHOLDER_NOT_SWAPPED, Refusal(0, message), endpoint_);
  for (const SharedCredential& one : swaps_.used) {
    about_ = one->entry.name();
    co_await rules_.Check(*one);
    if (!rules_.rejection) continue;
    Refusal refusal(403, rules_.rejection->message);
    refusal.secret = about_;
    services_.broker.Deny(REQUEST_NOT_ALLOWED, refusal, endpoint_);
    // Git reads nothing until it has sent its whole pack.
    co_await body_.Discard();
    co_return rules_.rejection->reply;
  }
  for (const SharedCredential& one : swaps_.used) {
    about_ = one->entry.name();
    if (one->is_lease()) co_await PrepareSigning(*one);
  }
  // After all that could refuse it, and before any secret's command is run for it.
  for (const SharedCredential& one : swaps_.used) {
    about_ = one->entry.name();
    if (!rules_.asking.contains(about_)) continue;
    co_await AwaitApproval(*one);
    if (rules_.rejection) {
      co_await body_.Discard();
      co_return rules_.rejection->reply;
    }
    if (stale()) co_return std::nullopt;
  }
  for (const SharedCredential& one : swaps_.used) {
    about_ = one->entry.name();
    if (one->is_lease()) co_await services_.leases.Freshen(one->entry.name());
    if (!one->is_lease() && !one->is_login()) co_await services_.broker.Freshen(one->entry.name());
  }
  // Also those that it does not use, whose tokens the reply may hold.
  for (const SharedCredential& one : swaps_.here()) {
    if (!one->is_login() || one->entry.withheld()) continue;
    const std::shared_ptr<StoredLogin> stored = co_await services_.logins.Get(one);
    logins_[one->entry.name()] = stored;
  }
  if (issuer_ == nullptr) co_return std::nullopt;
  about_ = issuer_->entry.name();
  co_await body_.Read(TokenExchange::kMaxBodyBytes);
  const std::string request = body_.Decoded(TokenExchange::kMaxBodyBytes);
  if (!body_.done() || request.size() > TokenExchange::kMaxBodyBytes)
    throw Refusal(413, "a token request may have 24 KiB at most.");
  if (swaps_.in_form && TokenRequest::Read(request).is_json)
    throw Refusal(400, "this token request is JSON, but its Content-Type says that it is a form.");
  co_return co_await token_exchange_.emplace(services_.broker, services_.logins, issuer_)
      .Begin(head_, request);
}

Record SecretRequest::UseOf(const Credential& credential) const {
  Record use;
  use.set_name(credential.entry.name());
  use.set_audit_id(credential.entry.audit_id());
  use.set_source(credential.entry.source());
  use.set_host(endpoint_.host);
  use.set_port(endpoint_.port);
  use.set_method(head_.method);
  use.set_path(WithoutPlaceholders(requests::PathOf(head_.target)));
  use.mutable_refs()->Add(rules_.refs.begin(), rules_.refs.end());
  return use;
}

Task<> SecretRequest::Announce() {
  for (const SharedCredential& one : swaps_.used) {
    if (one->is_login() && !logins_.at(one->entry.name())->login) {
      throw Refusal(401, absl::StrCat(one->label(), " has been logged out. Log in again."),
                    "LOGIN_FAILED");
    }
    if (!one->is_login() && ValueOf(services_.broker.settings(), one->entry.name()).empty()) {
      throw Refusal(
          502,
          absl::StrCat("the secret ", one->label(),
                       one->entry.from_caller()
                           ? " has no value, since none came with this command. Start it again."
                           : " has no value at present. Check its source."));
    }
  }
  if (issuer_ != nullptr) swaps_.used.insert(issuer_);
  for (const SharedCredential& one : swaps_.used) co_await services_.traffic.Announce(UseOf(*one));
}

std::optional<std::string> SecretRequest::RealValue(const Credential& credential,
                                                    const std::string& id) {
  const std::string& name = credential.entry.name();
  if (credential.is_login()) {
    const std::shared_ptr<StoredLogin>& stored = logins_.at(name);
    if (stored->login) sent_generations_[stored] = stored->login->generation;
    return stored->TokenOf(id);
  }
  const std::string value(ValueOf(services_.broker.settings(), name));
  if (value.empty()) return std::nullopt;
  return sent_[name] = value;
}

// `hidden_once` is for this reply alone.
void SecretRequest::PutInRealValues(Head& head, std::string& body, Hidden& hidden,
                                    Hidden& hidden_once) {
  const auto value_of = [this](const Credential& one, const std::string& id) {
    // A token request is written anew, which may bring out one that was never judged.
    const auto is_it = [&one](const SharedCredential& judged) { return judged.get() == &one; };
    return absl::c_any_of(swaps_.used, is_it) ? RealValue(one, id) : std::nullopt;
  };
  if (!swaps_.used.empty()) swaps_.SwapInHead(head, value_of, hidden);
  if (token_exchange_) token_exchange_->Rewrite(head, body);
  if (swaps_.in_form) swaps_.SwapInForm(body, value_of);
  if (token_exchange_ || swaps_.in_form || rules_.lfs_batch) {
    head.chunked = false;
    head.length = body.size();
  }
  for (const SharedCredential& one : swaps_.used) {
    if (one->is_lease() && signing_)
      hidden_once.insert(Sign(head, *signing_, services_.leases.Current(one->entry.name())));
  }
  for (const SharedCredential& one : swaps_.used) {
    if (one != issuer_) connection_.permits.secrets.insert(one->entry.name());
    uses_.emplace_back(services_.traffic, UseOf(*one));
  }
  // For a request that lasts, such as a WebSocket.
  connection_.permits.recheck = [this]() -> std::string {
    for (const SharedCredential& old : swaps_.used) {
      const SharedCredential now = services_.keyring.Named(old->entry.name());
      if (now == nullptr || old == issuer_) continue;
      const requests::Request request = ToJudge(head_, endpoint_);
      const requests::Verdict verdict = now->scope.Judge(request);
      const bool pushes = verdict.kind == requests::Verdict::kPush;
      const requests::Scope::Refs refs =
          pushes ? now->scope.JudgeRefs(request, rules_.refs) : requests::Scope::Refs();
      const bool asks = pushes ? !refs.asked.empty()
                               : verdict.asks && verdict.kind == requests::Verdict::kAllowed;
      if (verdict.kind < old->scope.Judge(request).kind || !refs.refused.empty() ||
          (asks && !rules_.asking.contains(old->entry.name())))
        return absl::StrCat("the rules of ", old->label(), " no longer allow its request");
    }
    return "";
  };
}

// A 401 is held back until the values are fresh, so that the client's own next try has them.
Task<bool> SecretRequest::OnStatus(int status) {
  for (Traffic::Entry& use : uses_) use.record.set_status(status);
  uses_.clear();
  for (const auto& [stored, generation] : sent_generations_) {
    if (status == 401) stored->rejected = generation;
  }
  bool changed = false;
  for (const auto& one : sent_) {
    if (status != 401) {
      services_.broker.Admitted(one.first);
      continue;
    }
    const bool fresh = co_await services_.broker.Rejected(one.first, one.second);
    changed = changed || fresh;
  }
  co_return changed&& may_repeat_;
}

Task<Exchange::Outcome> SecretRequest::SendWhole(const Head& head, const std::string& body,
                                                 Scrubber scrubber) {
  WholeReply reply;
  if (token_exchange_) {
    reply = co_await token_exchange_->Run(connection_, head, body, scrubber);
    token_exchange_.reset();
  } else {
    reply = co_await FetchWhole(connection_.outside, head, body, kMaxLfsReplyBytes);
    const auto own = [this](const Endpoint& endpoint) {
      return absl::c_any_of(services_.keyring.At(endpoint), [this](const SharedCredential& one) {
        return swaps_.used.contains(one);
      });
    };
    if (reply.head.status == 200) reply.body = WithoutLfsCredentials(reply.body, own);
    Remove(reply.head.fields, "Set-Cookie");
    scrubber.Scrub(reply.head.reason, /*last=*/true);
    scrubber.Scrub(reply.head.fields);
    scrubber.Scrub(reply.body, /*last=*/true);
  }
  co_await OnStatus(reply.head.status);
  co_await connection_.inside.Write(Serialize(reply));
  co_return Exchange::kClientSpent;
}

Task<Exchange::Outcome> SecretRequest::Send(Hidden& hidden, bool may_repeat) {
  may_repeat_ = may_repeat;
  Head head = head_;
  if (body_.invited()) Remove(head.fields, "Expect");
  // A lease's secret key is never sent, so a stored object there may stay as it is compressed.
  const bool decode =
      absl::c_any_of(swaps_.here(), [](const SharedCredential& one) { return !one->is_lease(); });
  if (decode || head.upgrade) AskForPlainReply(head);
  Hidden all;
  PutInRealValues(head, body_.bytes(), hidden, all);
  all.insert(hidden.begin(), hidden.end());
  const Scrubber scrubber(services_.keyring.needles(), all);
  if (token_exchange_ || rules_.lfs_batch)
    co_return co_await SendWhole(head, body_.bytes(), scrubber);
  const auto limited = [](const SharedCredential& one) { return one->scope.limited(); };
  const bool exclusive = services_.keyring.IsExclusive(endpoint_);
  const bool has_rules = absl::c_any_of(swaps_.used, limited);
  Exchange exchange(connection_, body_.parser(), scrubber, /*to_upstream=*/false);
  exchange.decode = decode;
  // A session's cookie would be a credential with no rules.
  exchange.drop_cookies = exclusive || has_rules;
  exchange.drop_trailers = exclusive || has_rules;
  if (rules_.watch_body) exchange.upload = std::make_unique<BodyWatch>(head_);
  exchange.again = std::bind_front(&SecretRequest::OnStatus, this);
  exchange.distrust_body = exclusive || absl::c_any_of(swaps_.here(), limited);
  co_return co_await exchange.Run(head);
}

}  // namespace spawnd::proxy
