#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "absl/strings/string_view.h"

namespace spawnd::proxy {

// Finds the server's name in what a client first sends through a tunnel.
class HelloReader {
 public:
  enum Verdict {
    kIncomplete,
    kNotTls,
    kHello,
    kMalformed,  // It begins like TLS, so a more lenient server might find a name in it.
  };

  // `bytes` are all that the client has sent. While they are kIncomplete, call it again with more.
  Verdict Read(absl::string_view bytes);

  // After kHello: in lower case, or empty if there is none.
  const std::string& name() const { return name_; }

 private:
  struct Free {
    void operator()(SSL* session) const;
  };

  static int OnHello(SSL* session, int* alert, void* unused);

  std::unique_ptr<SSL, Free> session_;
  size_t fed_ = 0;
  Verdict verdict_ = kMalformed;
  std::string name_;
};

}  // namespace spawnd::proxy
