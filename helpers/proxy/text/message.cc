#include "helpers/proxy/text/message.h"

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/fields.hpp>
#include <boost/beast/http/message.hpp>
#include <boost/version.hpp>
#include <cstdint>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace spawnd::proxy {
namespace {

namespace http = boost::beast::http;
using boost::beast::buffers_to_string;
using Error = boost::beast::error_code;
using Text = boost::beast::string_view;

constexpr unsigned kVersion = 11;
constexpr size_t kMaxReasonBytes = 512;
constexpr size_t kLeastLastChunkBytes = 5;

template <bool kIsRequest>
class BeastParser final : public Parser, private http::basic_parser<kIsRequest> {
 public:
  explicit BeastParser(bool no_body) {
    this->header_limit(kMaxHeadBytes);
    this->body_limit(UINT64_MAX);  // Boost 1.74 takes "none" for a limit below every length.
    this->skip(no_body);
  }

  void Take(std::string& input) override {
    // Some clients end a body with a line break that its length does not count.
    if (kIsRequest && !begun) input.erase(0, input.find_first_not_of("\r\n"));
    size_t used = 0;
    while (used < input.size() && !done) {
      // Asked again about a last chunk, Beast asserts that it has the shortest there is.
      if (starved_ && input[used] == '0' && input.size() - used < kLeastLastChunkBytes) break;
      begun = true;
      Error error;
      used += this->put(boost::asio::buffer(input) + used, error);
      starved_ = error == http::error::need_more;
      if (error == http::error::header_limit) TooLarge();
      if (error && error != http::error::need_more) Malformed(error.message());
      done = this->is_done();
      if (!has_head && head_bytes_ + used > kMaxHeadBytes) TooLarge();
      if (error && input.size() - used > kMaxHeadBytes) TooLarge();
      if (error) break;
      if (has_head || !this->is_header_done()) continue;
      FinishHead();
      break;
    }
    head_bytes_ += used;
    input.erase(0, used);
  }

  void TakeEnd() override {
    Error error;
    if (has_head) this->put_eof(error);
    if (!has_head || error) Malformed("the connection closed before its end");
    done = true;
  }

 private:
  [[noreturn]] static void Malformed(absl::string_view why, int status = 400) {
    if (kIsRequest) {
      throw Refusal(status, absl::StrCat("the proxy cannot read this request: ", why, "."));
    }
    throw Refusal(502, absl::StrCat("the proxy cannot read the server's reply: ", why, "."));
  }

  [[noreturn]] static void TooLarge() { Malformed("its header is over 64 KiB", 431); }

  void FinishHead() {
    if (const auto length = this->content_length()) head.length = *length;
    head.chunked = this->chunked();
    head.keep_alive = this->keep_alive();
    head.upgrade = this->upgrade();
    // Beast lets other codings by, and the next hop might find the body's end elsewhere.
    const std::vector<std::string> codings = ValuesOf(head.fields, "Transfer-Encoding");
    if (!codings.empty() && (codings.size() > 1 || !absl::EqualsIgnoreCase(codings[0], "chunked") ||
                             head.length || (kIsRequest && head.old_version))) {
      Malformed("Transfer-Encoding must be just \"chunked\", in HTTP/1.1, with no Content-Length");
    }
    if (!kIsRequest && head.status < 100) Malformed("bad status");
    has_head = true;
  }

  void on_request_impl(http::verb, Text method, Text target, int version, Error&) override {
    head.method = std::string(method);
    head.target = std::string(target);
    head.old_version = version < 11;
  }
  void on_response_impl(int status, Text reason, int version, Error&) override {
    head.status = status;
    head.reason = std::string(reason);
    head.old_version = version < 11;
  }
  void on_field_impl(http::field, Text name, Text value, Error& error) override {
    constexpr size_t kMaxFields = 512;
    Fields& fields = has_head ? trailers : head.fields;
    if (fields.size() >= kMaxFields) {
      error = http::error::header_limit;
      return;
    }
    fields.push_back({std::string(name), std::string(value)});
    if (has_head) trailer_bytes_ += name.size() + value.size();
    if (trailer_bytes_ > kMaxHeadBytes) error = http::error::header_limit;
  }
#if BOOST_VERSION >= 109000  // Earlier versions give trailers to on_field_impl().
  void on_trailer_field_impl(http::field field, Text name, Text value, Error& error) override {
    on_field_impl(field, name, value, error);
  }
#endif
  size_t on_body_impl(Text bytes, Error&) override {
    body.append(bytes.data(), bytes.size());
    return bytes.size();
  }
  size_t on_chunk_body_impl(uint64_t, Text bytes, Error& error) override {
    return on_body_impl(bytes, error);
  }
  void on_header_impl(Error&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Error&) override {}
  void on_chunk_header_impl(uint64_t, Text, Error&) override {}
  void on_finish_impl(Error&) override {}

  size_t head_bytes_ = 0;
  size_t trailer_bytes_ = 0;
  bool starved_ = false;
};

void Insert(const Fields& fields, http::fields& into) {
  for (const Field& field : fields) into.insert(field.name, field.value);
}

void Insert(const Head& head, http::fields& into) {
  Insert(head.fields, into);
  if (head.length) into.set(http::field::content_length, std::to_string(*head.length));
  if (head.chunked) into.set(http::field::transfer_encoding, "chunked");
}

}  // namespace

bool Field::Is(absl::string_view other) const { return absl::EqualsIgnoreCase(name, other); }

std::vector<std::string> ValuesOf(const Fields& fields, absl::string_view name) {
  std::vector<std::string> values;
  for (const Field& field : fields) {
    if (field.Is(name)) values.push_back(field.value);
  }
  return values;
}

void Remove(Fields& fields, absl::string_view name) {
  std::erase_if(fields, [name](const Field& field) { return field.Is(name); });
}

void RemoveHopByHop(Fields& fields) {
  std::set<std::string> names = {"connection", "content-length",    "keep-alive",
                                 "te",         "transfer-encoding", "upgrade"};
  for (const std::string& list : ValuesOf(fields, "Connection")) {
    for (const absl::string_view name : absl::StrSplit(list, ',')) {
      names.insert(absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)));
    }
  }
  std::erase_if(fields, [&names](const Field& field) {
    const std::string name = absl::AsciiStrToLower(field.name);
    return names.contains(name) || name.starts_with("proxy-");
  });
}

std::unique_ptr<Parser> Parser::For(Kind kind) {
  if (kind == kRequest) return std::make_unique<BeastParser<true>>(false);
  return std::make_unique<BeastParser<false>>(kind == kReplyWithNoBody);
}

std::string Serialize(const Head& head) {
  if (head.status == 0) {
    http::request_header<> request;
    request.method_string(head.method);
    request.target(head.target);
    Insert(head, request);
    return buffers_to_string(http::fields::writer(request, kVersion, request.method()).get());
  }
  http::response_header<> reply;
  reply.reason(head.reason);
  Insert(head, reply);
  return buffers_to_string(http::fields::writer(reply, kVersion, head.status).get());
}

std::string Serialize(const Refusal& refusal, bool with_body) {
  const std::string body = absl::StrCat("spawnd: ", refusal.message, "\n");
  // Of a failed CONNECT, most clients show only the status line.
  Head head = {.status = refusal.status,
               .reason = body.substr(0, std::min(body.size() - 1, kMaxReasonBytes)),
               .fields = {{"Content-Type", "text/plain; charset=utf-8"}, {"Connection", "close"}},
               .length = body.size()};
  for (char& c : head.reason) c = absl::ascii_isprint(c) ? c : '?';
  return Serialize(head) + (with_body ? body : "");
}

std::string Chunk(absl::string_view bytes) {
  if (bytes.empty()) return "";
  return buffers_to_string(http::make_chunk(boost::asio::buffer(bytes.data(), bytes.size())));
}

std::string LastChunk(const Fields& trailers) {
  http::fields fields;
  Insert(trailers, fields);
  return buffers_to_string(http::make_chunk_last(fields));
}

}  // namespace spawnd::proxy
