#include "helpers/proxy/http2/sessions/session.h"

#include <malloc.h>
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kBurstBytes = 64 << 10;
// With this many frames waiting for a peer that does not read, it is not read either.
constexpr size_t kMaxQueuedFrames = 1024;
// What HTTP/2 counts for a field, beside its name and value.
constexpr size_t kFieldBytes = 32;
// Once the waiting streams have so many bytes of headers, only usual ones are taken.
constexpr size_t kUsualHeadBytes = 4 << 10;
constexpr size_t kMaxWaitingHeadBytes = 1 << 20;
// A peer may reset this many streams at once, and then so many each second.
constexpr uint64_t kResetsAtOnce = 1000;
constexpr uint64_t kResetsEachSecond = 100;

absl::string_view TextOf(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

// Real values pass through nghttp2's buffers.
void WipeAndFree(void* block, void*) {
  if (block != nullptr) explicit_bzero(block, malloc_usable_size(block));
  free(block);
}

void* Reallocate(void* old, size_t size, void*) {
  void* block = malloc(size);
  if (block == nullptr || old == nullptr) return block;
  memcpy(block, old, std::min(size, malloc_usable_size(old)));
  WipeAndFree(old, nullptr);
  return block;
}

const nghttp2_option* Options() {
  static const nghttp2_option* const options = [] {
    nghttp2_option* made = nullptr;
    if (nghttp2_option_new(&made) != 0) throw std::bad_alloc();
    nghttp2_option_set_no_auto_window_update(made, 1);
    nghttp2_option_set_no_closed_streams(made, 1);
    nghttp2_option_set_stream_reset_rate_limit(made, kResetsAtOnce, kResetsEachSecond);
    // Some peers pad a value with spaces, which HTTP/1 drops.
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(made, 1);
    nghttp2_option_set_max_send_header_block_length(made, 2 * kMaxHeadBytes);
    return made;
  }();
  return options;
}

// nghttp2 copies them, with their names in lower case. None is indexed, or the size of a worker's
// guess would show whether it equals a real value.
std::vector<nghttp2_nv> Pairs(const Fields& fields) {
  const auto bytes = [](const std::string& text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  std::vector<nghttp2_nv> pairs;
  pairs.reserve(fields.size());
  for (const Field& field : fields) {
    pairs.push_back({bytes(field.name), bytes(field.value), field.name.size(), field.value.size(),
                     NGHTTP2_NV_FLAG_NO_INDEX});
  }
  return pairs;
}

}  // namespace

// nghttp2 resets a stream that breaks HTTP's rules, and then reports no more of it. Those rules
// cover all that HTTP/1 would read differently: a line break in a value, a space in a path or a
// name, a header about the connection, and a body that is not as long as it says.
struct Session::Callbacks {
  static Call* Find(void* self, int32_t id) {
    std::map<int32_t, Call>& calls = static_cast<Session*>(self)->calls_;
    const auto found = calls.find(id);
    return found == calls.end() ? nullptr : &found->second;
  }

  static int OnBegin(nghttp2_session*, const nghttp2_frame* frame, void* self) {
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
      static_cast<Session*>(self)->calls_.try_emplace(frame->hd.stream_id);
    if (Call* call = Find(self, frame->hd.stream_id)) call->field_bytes = 0;
    return 0;
  }

  static int OnField(nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name_bytes,
                     size_t name_size, const uint8_t* value_bytes, size_t value_size, uint8_t,
                     void* self) {
    Call* call = Find(self, frame->hd.stream_id);
    if (call == nullptr || frame->hd.type != NGHTTP2_HEADERS) return 0;
    call->field_bytes += name_size + value_size + kFieldBytes;
    call->all_field_bytes += name_size + value_size + kFieldBytes;
    if (call->field_bytes > kMaxHeadBytes) call->too_large = true;
    // A few bytes can stand for a large header, and a stream with no handler counts as no
    // connection.
    if (!call->too_large && call->all_field_bytes > kUsualHeadBytes) {
      size_t waiting = 0;
      for (const auto& [id, other] : static_cast<Session*>(self)->calls_)
        waiting += other.wire == nullptr || other.wire->closed ? other.all_field_bytes : 0;
      call->too_large = waiting > kMaxWaitingHeadBytes;
    }
    if (call->too_large) return 0;
    std::string name(TextOf(name_bytes, name_size));
    std::string value(TextOf(value_bytes, value_size));
    Head& head = call->head;
    bool valid = true;
    if (call->has_head) {
      call->trailers.push_back({std::move(name), std::move(value)});
    } else if (name == ":method") {
      head.method = std::move(value);
    } else if (name == ":path") {
      head.target = std::move(value);
    } else if (name == ":scheme") {
      call->scheme = std::move(value);
    } else if (name == ":authority") {
      call->authority = std::move(value);
    } else if (name == ":status") {
      valid = absl::SimpleAtoi(value, &head.status);
    } else if (name == "content-length") {
      valid = absl::SimpleAtoi(value, &head.length.emplace());
    } else {
      head.fields.push_back({std::move(name), std::move(value)});
    }
    return valid ? 0 : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  }

  static int OnData(nghttp2_session* session, uint8_t, int32_t id, const uint8_t* bytes,
                    size_t size, void* self) {
    // At once, so that one stream's unread body holds up no other.
    nghttp2_session_consume_connection(session, size);
    if (Call* call = Find(self, id)) call->body.append(reinterpret_cast<const char*>(bytes), size);
    return 0;
  }

  static int OnFrame(nghttp2_session*, const nghttp2_frame* frame, void* self) {
    Call* call = Find(self, frame->hd.stream_id);
    const bool is_head = frame->hd.type == NGHTTP2_HEADERS;
    if (call == nullptr || (!is_head && frame->hd.type != NGHTTP2_DATA)) return 0;
    if ((frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0) call->ended = true;
    if (is_head && !call->has_head) static_cast<Session*>(self)->OnHead(*call);
    return 0;
  }

  static int OnClose(nghttp2_session*, int32_t id, uint32_t error, void* self) {
    if (Call* call = Find(self, id)) {
      call->closed = true;
      call->error = error;
    }
    return 0;
  }

  static ssize_t ReadBody(nghttp2_session* session, int32_t id, uint8_t* into, size_t room,
                          uint32_t* flags, nghttp2_data_source*, void* self) {
    Call* call = Find(self, id);
    if (call == nullptr) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    const Parser& parser = *call->parser;
    const size_t size = parser.body.copy(reinterpret_cast<char*>(into), room, call->sent);
    call->sent += size;
    if (!parser.done || call->sent < parser.body.size())
      return size != 0 ? static_cast<ssize_t>(size) : ssize_t{NGHTTP2_ERR_DEFERRED};
    call->drained = true;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (!parser.trailers.empty()) {
      *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
      const std::vector<nghttp2_nv> pairs = Pairs(parser.trailers);
      if (nghttp2_submit_trailer(session, id, pairs.data(), pairs.size()) != 0)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return static_cast<ssize_t>(size);
  }

  static const nghttp2_session_callbacks* All() {
    static const nghttp2_session_callbacks* const all = [] {
      nghttp2_session_callbacks* made = nullptr;
      if (nghttp2_session_callbacks_new(&made) != 0) throw std::bad_alloc();
      nghttp2_session_callbacks_set_on_begin_headers_callback(made, OnBegin);
      nghttp2_session_callbacks_set_on_header_callback(made, OnField);
      nghttp2_session_callbacks_set_on_data_chunk_recv_callback(made, OnData);
      nghttp2_session_callbacks_set_on_frame_recv_callback(made, OnFrame);
      nghttp2_session_callbacks_set_on_stream_close_callback(made, OnClose);
      return made;
    }();
    return all;
  }
};

Session::Session(Role role, uint32_t window, uint32_t most_streams) {
  nghttp2_mem memory = {nullptr, [](size_t size, void*) { return malloc(size); }, WipeAndFree,
                        [](size_t count, size_t size, void*) { return calloc(count, size); },
                        Reallocate};
  const auto make = role == kServer ? nghttp2_session_server_new3 : nghttp2_session_client_new3;
  if (make(&session_, Callbacks::All(), this, Options(), &memory) != 0) throw std::bad_alloc();
  std::vector<nghttp2_settings_entry> settings = {
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, window},
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, most_streams},
      {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, kMaxHeadBytes}};
  if (role == kClient) settings.push_back({NGHTTP2_SETTINGS_ENABLE_PUSH, 0});
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, 1 << 30);
}

Session::~Session() { nghttp2_session_del(session_); }

void Session::Receive(absl::string_view bytes) {
  if (deaf_ || bytes.empty()) return;
  deaf_ = nghttp2_session_mem_recv(session_, reinterpret_cast<const uint8_t*>(bytes.data()),
                                   bytes.size()) < 0;
  if (deaf_) nghttp2_session_terminate_session(session_, NGHTTP2_PROTOCOL_ERROR);
}

std::string Session::Send() {
  std::string bytes;
  for (const uint8_t* frame = nullptr; bytes.size() < kBurstBytes && !broken_;) {
    const ssize_t size = nghttp2_session_mem_send(session_, &frame);
    broken_ = size < 0;
    if (size <= 0) break;
    bytes.append(reinterpret_cast<const char*>(frame), size);
  }
  return bytes;
}

bool Session::backed_up() const {
  return nghttp2_session_get_outbound_queue_size(session_) > kMaxQueuedFrames;
}

bool Session::over() const {
  return broken_ ||
         (nghttp2_session_want_read(session_) == 0 && nghttp2_session_want_write(session_) == 0);
}

std::shared_ptr<Wire> Session::Attach(std::shared_ptr<Wire> wire) {
  wire->wake_session = [this] { wake(); };
  return wire;
}

void Session::Retire(Wire& wire) {
  wire.in.ended = wire.out.refused = true;
  wire.wake_handler();
}

void Session::PassIn(int32_t id, Call& call, bool all) {
  Wire::Way& in = call.wire->in;
  if (in.refused) {
    nghttp2_session_consume_stream(session_, id, std::exchange(call.body, {}).size());
    call.passed = call.ended;
    return;
  }
  if (call.too_large) throw Refusal(502, "a header or trailer is over 64 KiB.");
  if (call.passed || (!all && !in.bytes.empty())) return;
  size_t size = call.body.size();
  if (call.has_head && !call.head.chunked) {
    if (size > call.left || (call.ended && size < call.left))
      throw Refusal(502, "a body is not as long as its header says.");
    // The last byte waits for the stream's end, so that a message which turns out to be malformed
    // never looks whole.
    if (!call.ended && size == call.left) {
      if (size == 0) return;
      --size;
    }
    call.left -= size;
  }
  std::string bytes = std::exchange(call.text, {});
  const absl::string_view piece(call.body.data(), size);
  call.head.chunked ? bytes.append(Chunk(piece)) : bytes.append(piece.data(), piece.size());
  call.body = call.body.substr(size);
  nghttp2_session_consume_stream(session_, id, size);
  call.passed = call.ended;
  if (call.ended && call.head.chunked) {
    RemoveHopByHop(call.trailers);
    bytes += LastChunk(call.trailers);
  }
  if (bytes.empty()) return;
  in.bytes.empty() ? in.bytes = std::move(bytes) : in.bytes += bytes;
  call.wire->wake_handler();
}

void Session::PassOut(int32_t id, Call& call) {
  Parser& parser = *call.parser;
  Wire& wire = *call.wire;
  if (parser.done || call.sent < parser.body.size()) return;
  parser.body.clear();
  call.sent = 0;
  const size_t had = wire.out.bytes.size();
  parser.Take(wire.out.bytes);
  if (wire.out.bytes.size() != had) wire.wake_handler();
  if (parser.body.empty() && !parser.done) {
    parser.body.shrink_to_fit();
    if (!wire.out.ended && !wire.in.refused) return;
    if (!wire.out.ended) throw Refusal(502, "a body was cut short.");
    parser.TakeEnd();
  }
  nghttp2_session_resume_data(session_, id);
}

int32_t Session::Submit(int32_t id, const Fields& fields, bool with_body) {
  const std::vector<nghttp2_nv> pairs = Pairs(fields);
  const nghttp2_data_provider provider = {.read_callback = Callbacks::ReadBody};
  const nghttp2_data_provider* body = with_body ? &provider : nullptr;
  const int32_t result =
      id == 0 ? nghttp2_submit_request(session_, nullptr, pairs.data(), pairs.size(), body, nullptr)
              : nghttp2_submit_response(session_, id, pairs.data(), pairs.size(), body);
  if (result < 0) throw Refusal(502, nghttp2_strerror(result));
  return id == 0 ? result : id;
}

void Session::SubmitInterim(int32_t id, const Fields& fields) {
  const std::vector<nghttp2_nv> pairs = Pairs(fields);
  nghttp2_submit_headers(session_, NGHTTP2_FLAG_NONE, id, nullptr, pairs.data(), pairs.size(),
                         nullptr);
}

}  // namespace spawnd::proxy
