#include "broker/mediation/network/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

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
constexpr long kLifeSeconds = 30L * 24 * 3600;
constexpr long kClockSlackSeconds = 3600;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string NameConstraints(const policy::Profile& profile) {
  std::set<std::string> permitted;
  for (const auto& [name, secret] : profile.secrets) {
    for (const policy::HostRule& rule : secret.hosts) {
      const char* mask = absl::StrContains(rule.host, ':')
                             ? "/ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"
                             : "/255.255.255.255";
      permitted.insert(policy::IsAddress(rule.host) ? "permitted;IP:" + rule.host + mask
                                                    : "permitted;DNS:" + rule.host);
    }
  }
  return absl::StrCat("critical,", absl::StrJoin(permitted, ","));
}

bool Extend(X509* certificate, int id, const std::string& value) {
  X509V3_CTX context;
  X509V3_set_ctx(&context, certificate, certificate, nullptr, nullptr, 0);
  const Owned<X509_EXTENSION> extension(X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()),
                                        X509_EXTENSION_free);
  return extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1;
}

bool Fill(X509* certificate, EVP_PKEY* key, const policy::Profile& profile) {
  const std::string name = "spawnd sandbox " + RandomHex(8);
  X509_NAME* subject = X509_get_subject_name(certificate);
  return X509_set_version(certificate, X509_VERSION_3) == 1 &&
         ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
         X509_gmtime_adj(X509_getm_notBefore(certificate), -kClockSlackSeconds) != nullptr &&
         X509_gmtime_adj(X509_getm_notAfter(certificate), kLifeSeconds - kClockSlackSeconds) !=
             nullptr &&
         X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC,
                                    reinterpret_cast<const uint8_t*>(name.c_str()), -1, -1,
                                    0) == 1 &&
         X509_set_issuer_name(certificate, subject) == 1 &&
         X509_set_pubkey(certificate, key) == 1 &&
         Extend(certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
         Extend(certificate, NID_key_usage, "critical,keyCertSign,cRLSign") &&
         Extend(certificate, NID_subject_key_identifier, "hash") &&
         Extend(certificate, NID_name_constraints, NameConstraints(profile)) &&
         X509_sign(certificate, key, EVP_sha256()) > 0;
}

absl::string_view Written(BIO* memory) {
  char* data = nullptr;
  const size_t size = BIO_get_mem_data(memory, &data);
  return {data, size};
}

}  // namespace

absl::StatusOr<Authority> MakeAuthority(const policy::Profile& profile) {
  const Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  const Owned<X509> certificate(X509_new(), X509_free);
  const Owned<BIO> public_part(BIO_new(BIO_s_mem()), BIO_vfree);
  const Owned<BIO> private_part(BIO_new(BIO_s_secmem()), BIO_vfree);
  if (!key || !certificate || !public_part || !private_part ||
      !Fill(certificate.get(), key.get(), profile) ||
      PEM_write_bio_X509(public_part.get(), certificate.get()) != 1 ||
      PEM_write_bio_PrivateKey(private_part.get(), key.get(), nullptr, nullptr, 0, nullptr,
                               nullptr) != 1) {
    return Refuse(reason::kSandboxFailed,
                  "OpenSSL cannot make the sandbox's certificate authority. Check that its "
                  "configuration allows P-256 and SHA-256.");
  }
  return Authority{std::string(Written(public_part.get())), Secret(Written(private_part.get()))};
}

}  // namespace spawnd::broker
