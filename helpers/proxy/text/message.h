#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

// HTTP/1 messages, read and written by Beast, which is slow to compile and so stays behind this.
namespace spawnd::proxy {

inline constexpr size_t kMaxHeadBytes = 64 << 10;

// Thrown to answer a request with `status` and close its connection.
struct Refusal {
  Refusal(int code, std::string text, const char* why = nullptr)
      : status(code), message(std::move(text)), reason(why) {}
  int status;
  std::string message;
  const char* reason;  // If it is a denial too: the name of a Reason in proxy.proto.
  std::string secret;  // The name of the one that it is about, if that is known.
};

struct Field {
  std::string name;
  std::string value;

  bool Is(absl::string_view other) const;
};
using Fields = std::vector<Field>;

std::vector<std::string> ValuesOf(const Fields& fields, absl::string_view name);
void Remove(Fields& fields, absl::string_view name);
// Removes all that is about one connection, a proxy or the body's framing.
void RemoveHopByHop(Fields& fields);

struct Head {
  // Of a request.
  std::string method;
  std::string target;
  // Of a reply.
  int status = 0;
  std::string reason;

  Fields fields;
  // Written from here, and never from `fields`: the next hop must see the framing that this one
  // saw.
  std::optional<uint64_t> length;
  bool chunked = false;

  // Only read, never written.
  bool old_version = false;
  bool keep_alive = false;
  bool upgrade = false;
};

inline bool HasBody(const Head& request) {
  return request.chunked || request.length.value_or(0) != 0;
}

// Whether a request's TE header says that its client reads trailers.
bool TakesTrailers(const Head& request);

// Reads one message, piece by piece. Throws a Refusal if it is malformed: a 4xx for a request, and
// a 502 for a reply.
class Parser {
 public:
  enum Kind { kRequest, kReply, kReplyWithNoBody };
  static std::unique_ptr<Parser> For(Kind kind);
  virtual ~Parser() = default;

  // Takes what it can from the front of `input`. The call that completes the head takes no more.
  virtual void Take(std::string& input) = 0;
  // There will be no more input.
  virtual void TakeEnd() = 0;

  bool begun = false;
  bool has_head = false;
  bool done = false;
  Head head;
  // Without its framing. The caller takes it away as it grows.
  std::string body;
  Fields trailers;
};

// Always as HTTP/1.1.
std::string Serialize(const Head& head);
std::string Serialize(const Refusal& refusal, bool with_body = true);
// "" for no bytes.
std::string Chunk(absl::string_view bytes);
std::string LastChunk(const Fields& trailers);

}  // namespace spawnd::proxy
