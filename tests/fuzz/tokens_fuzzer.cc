// OAuth's messages, stored logins, and AWS's leases and signed requests. Each reader gets the whole
// input.

#include <sys/mman.h>

#include "absl/strings/match.h"
#include "base/files.h"
#include "helpers/proxy/formats/login_file.h"
#include "helpers/proxy/formats/sigv4.h"
#include "helpers/proxy/formats/tokens.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

using proxy::Login;

constexpr char kId[] = "0123456789abcdef0123456789abcd";

// The server reads the same request as the proxy did, with the real refresh token.
void CheckTokenRequest(const std::string& text) {
  const proxy::TokenRequest request = proxy::TokenRequest::Read(text);
  const proxy::TokenRequest sent = proxy::TokenRequest::Read(request.Body("real"));
  REQUIRE(sent.grant == request.grant && sent.is_json == request.is_json);
  REQUIRE(sent.refresh_token == (request.refresh_token.empty() ? "" : "real"));
}

// A worker's reply has a placeholder wherever there was a token, and nothing is lost in storage.
void CheckTokenReply(const std::string& text) {
  REQUIRE(!proxy::WithoutTokens(text, 400).empty());
  const std::optional<Login> login = Login::FromReply(text, nullptr, "", kId);
  if (!login) return;
  const std::optional<Login> seen = Login::FromReply(login->Reply(login->time), nullptr, "", kId);
  REQUIRE(seen && seen->tokens.size() == login->tokens.size());
  for (const std::string& token : seen->all_tokens)
    REQUIRE(absl::StrContains(token, std::string(kId, proxy::kOwnerDigits)));
  const std::optional<Login> stored = Login::FromRecord(login->Record(), kId);
  REQUIRE(stored && stored->tokens == login->tokens && stored->all_tokens == login->all_tokens);
}

// Whatever a file holds, the next record that is stored in it is the one that is read.
void CheckLoginFile(const std::string& text) {
  if (const std::optional<Login> login = Login::FromRecord(text, kId))
    REQUIRE(login->IsFresh(login->time) && !login->Record().empty());
  UniqueFd memory(memfd_create("login", MFD_CLOEXEC));
  REQUIRE(WriteAll(memory.get(), text).ok());
  proxy::LoginFile file(std::move(memory));
  file.Load();
  REQUIRE(file.Reserve() == 0 && file.Store("{}") == 0 && file.Load() && file.record() == "{}");
}

void CheckLease(const std::string& text) {
  const proxy::Lease lease = proxy::ReadLease(text);
  REQUIRE(!lease.secret_key.empty() &&
          (lease.key_id + lease.session_token).find_first_of(" \r\n") == std::string::npos);
}

// What is signed again has the lease's credentials and no others, and never its secret key.
void CheckSigning(std::string text) {
  const std::unique_ptr<proxy::Parser> request = proxy::Parser::For(proxy::Parser::kRequest);
  request->Take(text);
  if (!request->has_head) return;
  proxy::Signing signing = proxy::ReadSigning(request->head);
  REQUIRE(signing.service == "sts" || signing.service == "iam" ||
          !proxy::AsksForKeys(request->head, signing, text));
  proxy::AsksForKeys(request->head, signing, text);
  if (signing.payload.empty()) signing.payload = "UNSIGNED-PAYLOAD";
  const std::string key = "\x01\n";
  proxy::Sign(request->head, signing, {"ASIAREAL", key, "session"});
  REQUIRE(proxy::ReadSigning(request->head).key_id == "ASIAREAL");
  REQUIRE(proxy::ValuesOf(request->head.fields, "X-Amz-Security-Token").size() == 1);
  REQUIRE(!absl::StrContains(proxy::Serialize(request->head), key));
}

void Fuzz(absl::string_view input) {
  const std::string text(input);
  const auto run = [&text](auto check) {
    try {
      check(text);
    } catch (const proxy::Refusal& refusal) {
      REQUIRE(refusal.status / 100 == 4 || refusal.status == 502);
      REQUIRE(!absl::StrContains(refusal.message, "canary"));
    }
  };
  run(CheckTokenRequest);
  run(CheckTokenReply);
  run(CheckLoginFile);
  run(CheckLease);
  run(CheckSigning);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
