#include "helpers/proxy/text/client_hello.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kMaxHelloBytes = 128 << 10;

// Some servers skip other records before a hello, and some take any low version.
HelloReader::Verdict JudgeFirstRecord(absl::string_view bytes) {
  const auto at = [bytes](size_t i) { return static_cast<uint8_t>(bytes[i]); };
  if (bytes.empty()) return HelloReader::kIncomplete;
  if (at(0) < SSL3_RT_CHANGE_CIPHER_SPEC || at(0) > SSL3_RT_APPLICATION_DATA ||
      (bytes.size() > 1 && at(1) >= 0x10)) {
    return HelloReader::kNotTls;
  }
  if (bytes.size() <= SSL3_RT_HEADER_LENGTH) return HelloReader::kIncomplete;
  return at(1) == SSL3_VERSION_MAJOR || at(SSL3_RT_HEADER_LENGTH) == SSL3_MT_CLIENT_HELLO
             ? HelloReader::kHello
             : HelloReader::kNotTls;
}

}  // namespace

void HelloReader::Free::operator()(SSL* session) const { SSL_free(session); }

int HelloReader::OnHello(SSL* session, int*, void*) {
  HelloReader& reader = *static_cast<HelloReader*>(SSL_get_app_data(session));
  const uint8_t* list = nullptr;
  size_t size = 0;
  if (SSL_client_hello_get0_ext(session, TLSEXT_TYPE_server_name, &list, &size) != 1) {
    reader.verdict_ = kHello;
    return SSL_CLIENT_HELLO_RETRY;
  }
  // The list's length, the entry's type, and the name's length. Servers differ on a second entry.
  constexpr size_t kHead = 5;
  const auto length = [list](size_t at) { return size_t{list[at]} << 8 | list[at + 1]; };
  if (size > kHead && length(0) == size - 2 && list[2] == TLSEXT_NAMETYPE_host_name &&
      length(3) == size - kHead && size - kHead <= TLSEXT_MAXLEN_host_name) {
    reader.name_ = absl::AsciiStrToLower(std::string(list + kHead, list + size));
    if (absl::c_all_of(reader.name_, absl::ascii_isgraph)) reader.verdict_ = kHello;
  }
  return SSL_CLIENT_HELLO_RETRY;
}

HelloReader::Verdict HelloReader::Read(absl::string_view bytes) {
  if (const Verdict first = JudgeFirstRecord(bytes); first != kHello) return first;
  static SSL_CTX* const context = SSL_CTX_new(TLS_server_method());
  if (context == nullptr) return kMalformed;
  if (!session_) {
    SSL_CTX_set_client_hello_cb(context, OnHello, nullptr);
    session_.reset(SSL_new(context));
    if (!session_) return kMalformed;
    SSL_set_app_data(session_.get(), this);
    SSL_set_bio(session_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_null()));
  }
  bytes = bytes.substr(fed_, kMaxHelloBytes - fed_);
  fed_ += bytes.size();
  BIO_write(SSL_get_rbio(session_.get()), bytes.data(), static_cast<int>(bytes.size()));
  ERR_clear_error();
  const int error = SSL_get_error(session_.get(), SSL_accept(session_.get()));
  return error == SSL_ERROR_WANT_READ && fed_ < kMaxHelloBytes ? kIncomplete : verdict_;
}

}  // namespace spawnd::proxy
