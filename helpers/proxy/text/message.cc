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

// Gives the line that begins at `at` a CR, if it ends in a bare LF. Returns where the next begins.
size_t MendLine(std::string& text, size_t at) {
  const size_t end = text.find('\n', at);
  if (end == text.npos) return end;
  if (end > at && text[end - 1] == '\r') return end + 1;
  text.insert(end, 1, '\r');
  return end + 2;
}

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
      if (!kIsRequest && !Mend(input, used)) break;
      // Asked again about a last chunk, Beast asserts that it has the shortest there is.
      if (starved_ && input[used] == '0' && input.size() - used < kLeastLastChunkBytes) break;
      begun = true;
      Error error;
      const size_t taken = this->put(boost::asio::buffer(input) + used, error);
      used += taken;
      if (taken != 0) mended_ = 0;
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

  // Clients take a reply with no reason, or with bare line feeds, and Beast does not. This puts the
  // lines that Beast will read next into its form. False if too little has come to tell.
  bool Mend(std::string& input, size_t start) {
    constexpr size_t kStatusEnd = sizeof("HTTP/1.1 200") - 1;
    if (!begun) {
      if (input.size() <= kStatusEnd) return absl::StrContains(input, '\n');
      if (input[kStatusEnd] == '\r' || input[kStatusEnd] == '\n') input.insert(kStatusEnd, 1, ' ');
    }
    if (has_head && (!head.chunked || chunk_left_ != 0)) return true;
    size_t at = start;
    if (has_head && !in_trailers_) {
      const size_t size = after_chunk_ ? MendLine(input, at) : at;
      at = MendLine(input, size);
      if (at == input.npos || absl::ascii_isxdigit(input[input.find_first_not_of('0', size)]))
        return true;
    }
    at = std::max(at, start + mended_);
    for (size_t next = 0; (next = MendLine(input, at)) != input.npos && next - at > 2;) at = next;
    mended_ = at - start;
    return true;
  }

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
  size_t on_chunk_body_impl(uint64_t left, Text bytes, Error& error) override {
    chunk_left_ = left - bytes.size();
    return on_body_impl(bytes, error);
  }
  void on_header_impl(Error&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Error&) override {}
  void on_chunk_header_impl(uint64_t size, Text, Error&) override {
    chunk_left_ = size;
    after_chunk_ = true;
    in_trailers_ = size == 0;
  }
  void on_finish_impl(Error&) override {}

  size_t head_bytes_ = 0;
  size_t trailer_bytes_ = 0;
  bool starved_ = false;
  size_t mended_ = 0;  // Of the bytes that Beast has yet to take.
  uint64_t chunk_left_ = 0;
  bool after_chunk_ = false;
  bool in_trailers_ = false;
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

bool TakesTrailers(const Head& request) {
  for (const std::string& list : ValuesOf(request.fields, "TE")) {
    for (const absl::string_view one : absl::StrSplit(list, ',')) {
      if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(one), "trailers")) return true;
    }
  }
  return false;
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
