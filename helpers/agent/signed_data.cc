#include "helpers/agent/signed_data.h"

namespace spawnd::gates {
namespace {

constexpr uint8_t kUserauthRequest = 50;

// Only RSA has signature algorithms with names other than the key's.
bool AlgorithmFits(absl::string_view algorithm, absl::string_view type) {
  if (algorithm == type) return true;
  return absl::ConsumePrefix(&type, "ssh-rsa") &&
         (algorithm == absl::StrCat("rsa-sha2-256", type) ||
          algorithm == absl::StrCat("rsa-sha2-512", type));
}

}  // namespace

std::optional<LoginData> ParseLogin(absl::string_view data) {
  WireReader reader(data);
  LoginData login;
  login.session_id = reader.String();
  const uint8_t message = reader.Byte();
  login.user = reader.String();
  const absl::string_view service = reader.String();
  const absl::string_view method = reader.String();
  const uint8_t has_signature = reader.Byte();
  const absl::string_view algorithm = reader.String();
  std::optional<SshKey> key = ParseKey(reader.String());
  if (method == "publickey-hostbound-v00@openssh.com") login.host_key = reader.String();
  if (!reader.done() || !IsSessionId(login.session_id) || message != kUserauthRequest ||
      service != "ssh-connection" || (method != "publickey" && !login.host_key) ||
      has_signature != 1 || !key || !AlgorithmFits(algorithm, key->type)) {
    return std::nullopt;
  }
  login.key = *std::move(key);
  return login;
}

std::optional<absl::string_view> ParseSshsig(absl::string_view data) {
  if (!absl::ConsumePrefix(&data, "SSHSIG")) return std::nullopt;
  WireReader reader(data);
  const absl::string_view name = reader.String();
  const absl::string_view reserved = reader.String();
  const absl::string_view algorithm = reader.String();
  const size_t size = reader.String().size();
  const bool hashed =
      (algorithm == "sha256" && size == 32) || (algorithm == "sha512" && size == 64);
  if (!reader.done() || name.empty() || !reserved.empty() || !hashed) return std::nullopt;
  return name;
}

}  // namespace spawnd::gates
