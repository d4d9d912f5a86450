#include "helpers/proxy/tls.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/provider.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "base/files.h"
#include "helpers/proxy/proxy.pb.h"
#include "helpers/proxy/text/message.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kMaxLeaves = 256;
constexpr uint8_t kProtocols[] = {2, 'h', '2', 8, 'h', 't', 't', 'p', '/', '1', '.', '1'};
constexpr size_t kHttp2Bytes = 3;  // Of those.
constexpr size_t kMaxBundleBytes = 16 << 20;

// For a profile that names no authorities, and has no placeholders.
std::string system_bundle;

void Require(bool done) {
  if (!done) throw Refusal(502, "OpenSSL failed in the sandbox's proxy. Try again.");
}

bool IsAddress(const std::string& host) {
  in6_addr ignored;
  return inet_pton(AF_INET, host.c_str(), &ignored) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &ignored) == 1;
}

Owned<BIO> Reader(const std::string& bytes) {
  Owned<BIO> reader(BIO_new_mem_buf(bytes.data(), static_cast<int>(bytes.size())));
  Require(reader != nullptr);
  return reader;
}

Owned<SSL_CTX> NewContext(const SSL_METHOD* method) {
  Owned<SSL_CTX> context(SSL_CTX_new(method));
  Require(context && SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) == 1);
  // Many peers close with no close_notify. HTTP's own framing shows a message that was cut short.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                         SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_CLEANSE_PLAINTEXT);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context.get(), 0);
  return context;
}

int ChooseProtocol(SSL*, const uint8_t** chosen, uint8_t* size, const uint8_t* offered,
                   unsigned offered_size, void*) {
  return SSL_select_next_proto(const_cast<uint8_t**>(chosen), size, kProtocols, sizeof(kProtocols),
                               offered, offered_size) == OPENSSL_NPN_NEGOTIATED
             ? SSL_TLSEXT_ERR_OK
             : SSL_TLSEXT_ERR_NOACK;
}

bool Extend(X509* leaf, X509* issuer, int id, const std::string& value) {
  X509V3_CTX context;
  X509V3_set_ctx(&context, issuer, leaf, nullptr, nullptr, 0);
  X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str());
  const bool added = extension != nullptr && X509_add_ext(leaf, extension, -1) == 1;
  X509_EXTENSION_free(extension);
  return added;
}

}  // namespace

void TlsFree::operator()(BIO* bio) const { BIO_free(bio); }
void TlsFree::operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
void TlsFree::operator()(SSL* session) const { SSL_free(session); }
void TlsFree::operator()(SSL_CTX* context) const { SSL_CTX_free(context); }
void TlsFree::operator()(X509* certificate) const { X509_free(certificate); }

absl::Status StartTls() {
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", X509_get_default_cert_file()}) {
    if (system_bundle.empty()) system_bundle = ReadFile(path, kMaxBundleBytes).value_or("");
  }
  const bool started =
      OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr) == 1 &&
      OSSL_PROVIDER_available(nullptr, "default") == 1;
  return started ? absl::OkStatus() : absl::InternalError("cannot start OpenSSL");
}

void Tls::Update(const Settings& old) {
  server_.reset();
  leaves_.clear();
  if (old.trusted() != settings_.trusted()) client_.reset();
}

void Tls::LoadAuthority() {
  authority_.reset(PEM_read_bio_X509(Reader(settings_.authority_certificate()).get(), nullptr,
                                     nullptr, nullptr));
  authority_key_.reset(
      PEM_read_bio_PrivateKey(Reader(settings_.authority_key()).get(), nullptr, nullptr, nullptr));
  leaf_key_.reset(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  Require(authority_ && authority_key_ && leaf_key_);
  server_ = NewContext(TLS_server_method());
  SSL_CTX_set_alpn_select_cb(server_.get(), ChooseProtocol, nullptr);
}

Owned<X509> Tls::MakeLeaf(const std::string& host) const {
  Owned<X509> owned(X509_new());
  X509* leaf = owned.get();
  X509* issuer = authority_.get();
  uint64_t serial = 0;
  // With no dot, or it would be held against the authority's name constraints.
  constexpr uint8_t kName[] = "spawnd proxy";
  Require(leaf != nullptr && X509_set_version(leaf, X509_VERSION_3) == 1 &&
          RAND_bytes(reinterpret_cast<uint8_t*>(&serial), sizeof(serial)) == 1 &&
          ASN1_INTEGER_set_uint64(X509_get_serialNumber(leaf), serial | 2) == 1 &&
          X509_set1_notBefore(leaf, X509_get0_notBefore(issuer)) == 1 &&
          X509_set1_notAfter(leaf, X509_get0_notAfter(issuer)) == 1 &&
          X509_NAME_add_entry_by_txt(X509_get_subject_name(leaf), "CN", MBSTRING_ASC, kName, -1, -1,
                                     0) == 1 &&
          X509_set_issuer_name(leaf, X509_get_subject_name(issuer)) == 1 &&
          X509_set_pubkey(leaf, leaf_key_.get()) == 1 &&
          Extend(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
          Extend(leaf, issuer, NID_key_usage, "critical,digitalSignature") &&
          Extend(leaf, issuer, NID_ext_key_usage, "serverAuth") &&
          Extend(leaf, issuer, NID_subject_key_identifier, "hash") &&
          Extend(leaf, issuer, NID_authority_key_identifier, "keyid:always") &&
          Extend(leaf, issuer, NID_subject_alt_name, (IsAddress(host) ? "IP:" : "DNS:") + host) &&
          X509_sign(leaf, authority_key_.get(), EVP_sha256()) > 0);
  return owned;
}

Owned<SSL> Tls::AsServer(const std::string& host) {
  if (!server_) LoadAuthority();
  if (!leaves_.contains(host)) {
    if (leaves_.size() >= kMaxLeaves) leaves_.clear();
    leaves_.emplace(host, MakeLeaf(host));
  }
  Owned<SSL> session(SSL_new(server_.get()));
  Require(session && SSL_use_certificate(session.get(), leaves_.at(host).get()) == 1 &&
          SSL_use_PrivateKey(session.get(), leaf_key_.get()) == 1 &&
          SSL_add1_chain_cert(session.get(), authority_.get()) == 1);
  SSL_set_accept_state(session.get());
  return session;
}

void Tls::KeepToHttp1(const std::string& host) {
  if (http1_hosts_.size() >= kMaxLeaves) http1_hosts_.clear();
  http1_hosts_.insert(host);
}

Owned<SSL> Tls::AsClient(const std::string& host, bool offer_http2) {
  if (!client_) {
    Owned<SSL_CTX> context = NewContext(TLS_client_method());
    SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
    // An intermediate certificate that is listed is trusted, as it is by curl.
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context.get()), X509_V_FLAG_PARTIAL_CHAIN);
    const Owned<BIO> reader =
        Reader(settings_.trusted().empty() ? system_bundle : settings_.trusted());
    // One that cannot be read is left out.
    while (BIO_eof(reader.get()) == 0) {
      const Owned<X509> one(PEM_read_bio_X509_AUX(reader.get(), nullptr, nullptr, nullptr));
      if (one) Require(X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), one.get()) == 1);
    }
    client_ = std::move(context);
  }
  Owned<SSL> session(SSL_new(client_.get()));
  const size_t skipped = offer_http2 && !http1_hosts_.contains(host) ? 0 : kHttp2Bytes;
  Require(session && !host.empty() &&
          SSL_set_alpn_protos(session.get(), kProtocols + skipped, sizeof(kProtocols) - skipped) ==
              0);
  X509_VERIFY_PARAM* wanted = SSL_get0_param(session.get());
  X509_VERIFY_PARAM_set_hostflags(
      wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  Require(IsAddress(host) ? X509_VERIFY_PARAM_set1_ip_asc(wanted, host.c_str()) == 1
                          : X509_VERIFY_PARAM_set1_host(wanted, host.data(), host.size()) == 1 &&
                                SSL_set_tlsext_host_name(session.get(), host.c_str()) == 1);
  SSL_set_connect_state(session.get());
  return session;
}

bool ChoseHttp2(const SSL* session) {
  const uint8_t* name = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(session, &name, &size);
  return absl::string_view(reinterpret_cast<const char*>(name), size) == "h2";
}

const char* WhyNotTrusted(const SSL* session) {
  const long result = SSL_get_verify_result(session);
  return result == X509_V_OK ? nullptr : X509_verify_cert_error_string(result);
}

}  // namespace spawnd::proxy
