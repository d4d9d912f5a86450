#include "broker/mediation/network/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <atomic>
#include <functional>
#include <memory>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/routes.h"

namespace spawnd::broker {
namespace {

// Its key ends with the sandbox. This bounds the rest.
constexpr long kLifeSeconds = 825L * 24 * 3600;
constexpr long kClockSlackSeconds = 3600;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string NameConstraints(const policy::Profile& profile) {
  std::set<std::string> permitted;
  for (const auto& [name, secret] : profile.secrets) {
    for (const policy::HostRule& rule : policy::InterceptedFor(secret)) {
      const char* mask = absl::StrContains(rule.host, ':')
                             ? "/ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"
                             : "/255.255.255.255";
      permitted.insert(policy::IsAddress(rule.host) ? "permitted;IP:" + rule.host + mask
                                                    : "permitted;DNS:" + rule.host);
    }
  }
  return absl::StrCat("critical,", absl::StrJoin(permitted, ","));
}

bool Extend(X509* certificate, X509* issuer, int id, const std::string& value) {
  X509V3_CTX context;
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  const Owned<X509_EXTENSION> extension(X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()),
                                        X509_EXTENSION_free);
  return extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1;
}

bool Fill(X509* certificate, EVP_PKEY* key, const policy::Profile& profile,
          const Authority* issuer) {
  const bool root = issuer == nullptr;
  X509* const above = root ? certificate : issuer->parsed.get();
  const auto extend = std::bind_front(Extend, certificate, above);
  static std::atomic<int64_t> serial = 0;
  const std::string name = "spawnd sandbox " + RandomHex(8);
  X509_NAME* subject = X509_get_subject_name(certificate);
  return X509_set_version(certificate, X509_VERSION_3) == 1 &&
         ASN1_INTEGER_set_int64(X509_get_serialNumber(certificate), ++serial) == 1 &&
         X509_gmtime_adj(X509_getm_notBefore(certificate), -kClockSlackSeconds) != nullptr &&
         X509_gmtime_adj(X509_getm_notAfter(certificate), kLifeSeconds - kClockSlackSeconds) !=
             nullptr &&
         X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC,
                                    reinterpret_cast<const uint8_t*>(name.c_str()), -1, -1,
                                    0) == 1 &&
         X509_set_issuer_name(certificate, X509_get_subject_name(above)) == 1 &&
         X509_set_pubkey(certificate, key) == 1 &&
         extend(NID_basic_constraints, absl::StrCat("critical,CA:TRUE,pathlen:", root ? 1 : 0)) &&
         extend(NID_key_usage, "critical,keyCertSign,cRLSign") &&
         extend(NID_subject_key_identifier, "hash") &&
         (root || (extend(NID_authority_key_identifier, "keyid:always") &&
                   extend(NID_name_constraints, NameConstraints(profile)))) &&
         X509_sign(certificate, root ? key : issuer->parsed_key.get(), EVP_sha256()) > 0;
}

absl::string_view Written(BIO* memory) {
  char* data = nullptr;
  const size_t size = BIO_get_mem_data(memory, &data);
  return {data, size};
}

}  // namespace

absl::StatusOr<Authority> MakeAuthority(const policy::Profile& profile, const Authority* issuer) {
  const std::shared_ptr<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"),
                                      EVP_PKEY_free);
  const std::shared_ptr<X509> certificate(X509_new(), X509_free);
  const Owned<BIO> public_part(BIO_new(BIO_s_mem()), BIO_vfree);
  const Owned<BIO> private_part(BIO_new(BIO_s_secmem()), BIO_vfree);
  if (!key || !certificate || !public_part || !private_part ||
      !Fill(certificate.get(), key.get(), profile, issuer) ||
      PEM_write_bio_X509(public_part.get(), certificate.get()) != 1 ||
      PEM_write_bio_PrivateKey(private_part.get(), key.get(), nullptr, nullptr, 0, nullptr,
                               nullptr) != 1) {
    return Refuse(reason::kSandboxFailed,
                  "OpenSSL cannot make the sandbox's certificate authority. Check that its "
                  "configuration allows P-256 and SHA-256.");
  }
  return Authority{std::string(Written(public_part.get())), Secret(Written(private_part.get())),
                   certificate, key};
}

}  // namespace spawnd::broker
