#include "helpers/proxy/credentials/token_exchange.h"

#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/digest/digest.h"
#include "helpers/proxy/text/placeholders.h"

namespace spawnd::proxy {
namespace {

constexpr std::chrono::seconds kTurnPatience(65);
constexpr std::chrono::milliseconds kTurnPause(20);

WholeReply LocalReply(int status, const char* type, std::string body) {
  return {{.status = status,
           .reason = status == 200 ? "OK" : "Bad Request",
           .fields = {{"Content-Type", type}, {"Cache-Control", "no-store"}}},
          std::move(body)};
}

}  // namespace

void TokenExchange::CheckTarget(const Credential& login, const Head& request) {
  const std::string& wanted = login.entry.token_path();
  if (request.target == wanted && request.method == "POST" && !request.upgrade) return;
  if (!requests::MayBeTakenFor(request.target, wanted)) return;
  // Its reply could hold real tokens.
  throw Refusal(403,
                absl::StrCat("a server may take this request for one to the token endpoint of ",
                             login.label(), ". POST to ", TokenUrlOf(login),
                             " as it is written, or correct that token_url."),
                "REQUEST_NOT_ALLOWED");
}

TokenExchange::~TokenExchange() {
  if (stored_ != nullptr) stored_->file.Unlock();
}

std::string TokenExchange::Logout() const {
  return absl::StrCat("`spawnctl logout -p ", broker_.settings().profile(), " ",
                      absl::StripPrefix(credential_->entry.name(), "logins."),
                      "` outside the sandbox");
}

Task<> TokenExchange::AwaitTurn() {
  Signal pause(broker_.executor());
  for (const Clock::time_point deadline = Clock::now() + kTurnPatience;
       Clock::now() < deadline && !broker_.ended();) {
    std::shared_ptr<StoredLogin> stored = co_await logins_.Get(credential_);
    if (stored->file.TryLock()) {
      stored_ = std::move(stored);
      stored_->Load();
      co_return;
    }
    co_await pause.Wait(Clock::now() + kTurnPause);
  }
  throw Refusal(503, absl::StrCat("other workers have kept ", credential_->label(),
                                  " busy for a minute. Try again."));
}

std::optional<uint32_t> TokenExchange::WorkersGeneration() const {
  for (const Placeholder& one : PlaceholdersIn(request_.refresh_token)) {
    if (one.id.compare(0, kOwnerDigits, credential_->entry.id(), 0, kOwnerDigits) == 0)
      return Login::GenerationOf(one.id);
  }
  // Another worker's copy of the token that was taken over, or the same client's credentials.
  return stored_->login && stored_->login->origin == origin_ ? std::optional<uint32_t>(0)
                                                             : std::nullopt;
}

Task<std::optional<WholeReply>> TokenExchange::Begin(const Head& head, const std::string& body) {
  request_ = TokenRequest::Read(body);
  const bool refreshes = !request_.refresh_token.empty();
  origin_ = Sha256Hex(refreshes ? request_.refresh_token
                                : request_.fields +
                                      absl::StrJoin(ValuesOf(head.fields, "Authorization"), ","));
  co_await AwaitTurn();
  const std::optional<Login>& login = stored_->login;
  const std::optional<uint32_t> generation = WorkersGeneration();
  const std::string& label = credential_->label();
  if (!generation && !PlaceholdersIn(request_.refresh_token).empty()) {
    throw Refusal(403,
                  "this refresh token is a placeholder of another profile, caller or login. Log in "
                  "under this one.",
                  "FOREIGN_CREDENTIAL");
  }
  if (!stored_->file.blank() && !(login && generation)) {
    throw Refusal(403,
                  absl::StrCat(label,
                               " is logged in already, and no worker may replace it or trade it "
                               "for other tokens. To log in anew, first run ",
                               Logout(), "."),
                  "LOGIN_EXISTS");
  }
  // A provider may answer a code that is used twice by ending the login.
  const bool may_ask = !request_.grant.ends_with("code");
  if (login &&
      (!may_ask || (*generation != login->generation && stored_->rejected != login->generation &&
                    login->IsFresh(absl::Now()))))
    co_return LocalReply(200, login->reply_type(), login->Reply(absl::Now()));
  refresh_token_ = login ? login->refresh_token : generation ? "" : request_.refresh_token;
  if (refreshes && refresh_token_.empty()) {
    co_return LocalReply(
        400, "application/json",
        R"({"error":"invalid_grant","error_description":"spawnd: this login has been logged out. Log in again."})");
  }
  if (const int error = stored_->file.Reserve(); error != 0) {
    throw Refusal(502,
                  absl::StrCat(label, " could not be stored: ", strerrordesc_np(error),
                               ". Make room in the broker's state directory."),
                  "LOGIN_FAILED");
  }
  co_return std::nullopt;
}

void TokenExchange::Rewrite(Head& head, std::string& body) const {
  // Written anew, so that the server reads what the proxy did.
  body = request_.Body(refresh_token_);
  for (const char* name : {"Content-Type", "Content-Encoding", "Range"}) Remove(head.fields, name);
  head.fields.push_back({"Content-Type", request_.type()});
}

void TokenExchange::Store(WholeReply& reply, Scrubber& scrubber) {
  const std::optional<Login>& earlier = stored_->login;
  const int kind = reply.head.status / 100;
  std::optional<Login> login;
  if (kind == 2)
    login = Login::FromReply(reply.body, earlier ? &*earlier : nullptr, refresh_token_,
                             credential_->entry.id());
  if (!login) {
    // Its address could hold anything.
    if (kind == 3)
      throw Refusal(502,
                    "the token endpoint answered with a redirect. Correct the login's token_url.",
                    "LOGIN_FAILED");
    reply.body = WithoutTokens(reply.body, reply.head.status);
    scrubber.Scrub(reply.body, /*last=*/true);
    return;
  }
  login->Scrub(scrubber);
  login->url = TokenUrlOf(*credential_);
  login->origin = earlier ? earlier->origin : origin_;
  login->time = absl::Now();
  if (const int error = stored_->file.Store(login->Record()); error != 0) {
    throw Refusal(502,
                  absl::StrCat("the new tokens of ", credential_->label(), " could not be stored: ",
                               strerrordesc_np(error), ". Check the broker's state directory."),
                  "LOGIN_FAILED");
  }
  stored_->Load();
  reply.body = login->Reply(login->time);
}

Task<WholeReply> TokenExchange::Run(ProxyConnection& connection, const Head& head,
                                    const std::string& body, Scrubber scrubber) {
  broker_.LoggingIn(true);
  connection.delivering = connection.storing = true;
  const absl::Cleanup done = [this, &connection] {
    connection.delivering = connection.storing = false;
    broker_.LoggingIn(false);
  };
  WholeReply reply = co_await FetchWhole(connection.outside, head, body, kMaxBodyBytes);
  const bool spent = stored_->login && reply.body.find("invalid_grant") != std::string::npos;
  Store(reply, scrubber);
  // Only these are sure to hold no token.
  std::erase_if(reply.head.fields, [](const Field& field) {
    return !field.Is("Content-Type") && !field.Is("Date") && !field.Is("Retry-After");
  });
  reply.head.reason.clear();
  scrubber.Scrub(reply.head.fields);
  if (spent) {
    const Refusal refusal(400, absl::StrCat("the provider no longer accepts ", credential_->label(),
                                            ". To log in anew, first run ", Logout(), "."));
    broker_.Deny(LOGIN_FAILED, refusal, Endpoint());
  }
  co_return reply;
}

}  // namespace spawnd::proxy
