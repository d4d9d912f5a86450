#pragma once

#include <openssl/types.h>

#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/status/status.h"

namespace spawnd::proxy {

class Settings;

struct TlsFree {
  void operator()(BIO* bio) const;
  void operator()(EVP_PKEY* key) const;
  void operator()(SSL* session) const;
  void operator()(SSL_CTX* context) const;
  void operator()(X509* certificate) const;
};
template <typename T>
using Owned = std::unique_ptr<T, TlsFree>;

// Does what needs files, before the process is confined.
absl::Status StartTls();

// Makes the two sessions of an intercepted connection, or throws a Refusal. Nothing is parsed until
// it is needed.
class Tls {
 public:
  explicit Tls(const Settings& settings) : settings_(settings) {}

  // The settings were `old` until now.
  void Update(const Settings& old);

  // Answers a worker as `host`.
  Owned<SSL> AsServer(const std::string& host);
  // Its handshake fails unless the server proves to be `host`.
  Owned<SSL> AsClient(const std::string& host, bool offer_http2);
  // That host has asked not to be offered HTTP/2.
  void KeepToHttp1(const std::string& host);

 private:
  void LoadAuthority();
  Owned<X509> MakeLeaf(const std::string& host) const;

  const Settings& settings_;
  Owned<SSL_CTX> server_;
  Owned<SSL_CTX> client_;
  Owned<X509> authority_;
  Owned<EVP_PKEY> authority_key_;
  Owned<EVP_PKEY> leaf_key_;
  std::map<std::string, Owned<X509>> leaves_;
  std::set<std::string> http1_hosts_;
};

bool ChoseHttp2(const SSL* session);

// Why the server's certificate was refused, or null if it was not.
const char* WhyNotTrusted(const SSL* session);

}  // namespace spawnd::proxy
