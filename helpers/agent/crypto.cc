#include "helpers/agent/crypto.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <openssl/provider.h>

#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/ssh/wire.h"

namespace spawnd::gates {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// OpenSSH's own limit.
constexpr int kMinRsaBits = 1024;

const unsigned char* Bytes(absl::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// Null unless `mpint` is positive and in its one shortest form. Keys are compared as bytes, so a
// second spelling of a revoked one must not verify.
Owned<BIGNUM> Number(absl::string_view mpint) {
  const unsigned char* bytes = Bytes(mpint);
  const bool valid = !mpint.empty() && bytes[0] < 0x80 &&
                     (bytes[0] != 0 || (mpint.size() > 1 && bytes[1] >= 0x80));
  return {valid ? BN_bin2bn(bytes, static_cast<int>(mpint.size()), nullptr) : nullptr, BN_free};
}

Owned<EVP_PKEY> MakeKey(const char* algorithm, OSSL_PARAM_BLD* fields) {
  const Owned<OSSL_PARAM> parameters(OSSL_PARAM_BLD_to_param(fields), OSSL_PARAM_free);
  const Owned<EVP_PKEY_CTX> context(EVP_PKEY_CTX_new_from_name(nullptr, algorithm, nullptr),
                                    EVP_PKEY_CTX_free);
  EVP_PKEY* key = nullptr;
  if (parameters && context && EVP_PKEY_fromdata_init(context.get()) == 1) {
    EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_PUBLIC_KEY, parameters.get());
  }
  return {key, EVP_PKEY_free};
}

bool Check(const Owned<EVP_PKEY>& key, const char* digest, absl::string_view signature,
           absl::string_view data) {
  const Owned<EVP_MD_CTX> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  return key && context &&
         EVP_DigestVerifyInit_ex(context.get(), nullptr, digest, nullptr, nullptr, key.get(),
                                 nullptr) == 1 &&
         EVP_DigestVerify(context.get(), Bytes(signature), signature.size(), Bytes(data),
                          data.size()) == 1;
}

bool VerifyEd25519(WireReader key, absl::string_view signature, absl::string_view data) {
  const absl::string_view point = key.String();
  return key.done() &&
         Check({EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, Bytes(point), point.size()),
                EVP_PKEY_free},
               nullptr, signature, data);
}

bool VerifyRsa(WireReader key, const char* digest, absl::string_view signature,
               absl::string_view data) {
  const Owned<BIGNUM> exponent = Number(key.String());
  const Owned<BIGNUM> modulus = Number(key.String());
  const Owned<OSSL_PARAM_BLD> fields(OSSL_PARAM_BLD_new(), OSSL_PARAM_BLD_free);
  if (!key.done() || !exponent || !modulus || !fields || BN_num_bits(modulus.get()) < kMinRsaBits ||
      OSSL_PARAM_BLD_push_BN(fields.get(), OSSL_PKEY_PARAM_RSA_E, exponent.get()) != 1 ||
      OSSL_PARAM_BLD_push_BN(fields.get(), OSSL_PKEY_PARAM_RSA_N, modulus.get()) != 1) {
    return false;
  }
  // Some servers leave out a signature's leading zeros.
  const size_t size = BN_num_bytes(modulus.get());
  if (signature.size() > size) return false;
  return Check(MakeKey("RSA", fields.get()), digest,
               absl::StrCat(std::string(size - signature.size(), '\0'), signature), data);
}

// SSH writes an ECDSA signature as two numbers, and OpenSSL takes DER. "" if it is malformed.
std::string EcdsaToDer(absl::string_view signature) {
  WireReader reader(signature);
  Owned<BIGNUM> r = Number(reader.String());
  Owned<BIGNUM> s = Number(reader.String());
  const Owned<ECDSA_SIG> pair(ECDSA_SIG_new(), ECDSA_SIG_free);
  if (!reader.done() || !r || !s || !pair) return "";
  ECDSA_SIG_set0(pair.get(), r.release(), s.release());
  unsigned char* der = nullptr;
  const int size = i2d_ECDSA_SIG(pair.get(), &der);
  std::string result = size > 0 ? std::string(der, der + size) : "";
  OPENSSL_free(der);
  return result;
}

bool VerifyEcdsa(WireReader key, absl::string_view bits, const char* digest,
                 absl::string_view signature, absl::string_view data) {
  const bool same_curve = key.String() == absl::StrCat("nistp", bits);
  const absl::string_view point = key.String();
  const std::string group = absl::StrCat("P-", bits);
  const Owned<OSSL_PARAM_BLD> fields(OSSL_PARAM_BLD_new(), OSSL_PARAM_BLD_free);
  // Only uncompressed points, so that a revoked key has no second spelling.
  return key.done() && same_curve && absl::StartsWith(point, "\x04") && fields &&
         OSSL_PARAM_BLD_push_utf8_string(fields.get(), OSSL_PKEY_PARAM_GROUP_NAME, group.c_str(),
                                         0) == 1 &&
         OSSL_PARAM_BLD_push_octet_string(fields.get(), OSSL_PKEY_PARAM_PUB_KEY, point.data(),
                                          point.size()) == 1 &&
         Check(MakeKey("EC", fields.get()), digest, EcdsaToDer(signature), data);
}

}  // namespace

absl::Status StartCrypto() {
  const bool started =
      OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr) == 1 &&
      OSSL_PROVIDER_available(nullptr, "default") == 1;
  return started ? absl::OkStatus() : absl::InternalError("cannot start OpenSSL");
}

bool Verify(absl::string_view plain_key, absl::string_view signature, absl::string_view data) {
  WireReader key(plain_key);
  const absl::string_view type = key.String();
  WireReader reader(signature);
  const absl::string_view algorithm = reader.String();
  const absl::string_view value = reader.String();
  if (!reader.done()) return false;
  if (type == "ssh-rsa") {
    if (algorithm == "rsa-sha2-256") return VerifyRsa(key, "SHA256", value, data);
    return algorithm == "rsa-sha2-512" && VerifyRsa(key, "SHA512", value, data);
  }
  if (algorithm != type) return false;
  if (type == "ecdsa-sha2-nistp256") return VerifyEcdsa(key, "256", "SHA256", value, data);
  if (type == "ecdsa-sha2-nistp384") return VerifyEcdsa(key, "384", "SHA384", value, data);
  if (type == "ecdsa-sha2-nistp521") return VerifyEcdsa(key, "521", "SHA512", value, data);
  return type == "ssh-ed25519" && VerifyEd25519(key, value, data);
}

}  // namespace spawnd::gates
