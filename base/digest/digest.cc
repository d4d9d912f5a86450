#include "base/digest/digest.h"

#include <nettle/hmac.h>
#include <nettle/sha2.h>

#include <cstring>

#include "absl/strings/escaping.h"

namespace spawnd {
namespace {

const uint8_t* Bytes(absl::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

}  // namespace

std::string Sha256(absl::string_view bytes) {
  sha256_ctx context;
  uint8_t digest[SHA256_DIGEST_SIZE];
  sha256_init(&context);
  sha256_update(&context, bytes.size(), Bytes(bytes));
  sha256_digest(&context, sizeof(digest), digest);
  explicit_bzero(&context, sizeof(context));  // It holds the last bytes, which may be a secret.
  return {std::begin(digest), std::end(digest)};
}

std::string Sha1(absl::string_view bytes) {
  sha1_ctx context;
  uint8_t digest[SHA1_DIGEST_SIZE];
  sha1_init(&context);
  sha1_update(&context, bytes.size(), Bytes(bytes));
  sha1_digest(&context, sizeof(digest), digest);
  return {std::begin(digest), std::end(digest)};
}

std::string HmacSha1(absl::string_view key, absl::string_view bytes) {
  hmac_sha1_ctx context;
  uint8_t digest[SHA1_DIGEST_SIZE];
  hmac_sha1_set_key(&context, key.size(), Bytes(key));
  hmac_sha1_update(&context, bytes.size(), Bytes(bytes));
  hmac_sha1_digest(&context, sizeof(digest), digest);
  return {std::begin(digest), std::end(digest)};
}

std::string Sha256Hex(absl::string_view bytes) { return absl::BytesToHexString(Sha256(bytes)); }

std::string SshFingerprint(absl::string_view key) {
  const std::string digits = absl::Base64Escape(Sha256(key));
  return "SHA256:" + digits.substr(0, digits.find('='));
}

}  // namespace spawnd
