#include "helpers/rpc/connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "helpers/rpc/server.h"

namespace spawnd::rpc {
namespace {

// What a caller may send on one call beyond the message that is being read.
constexpr uint32_t kWindowBytes = 128 << 10;
constexpr size_t kBurstBytes = 128 << 10;
// With this many frames waiting for a caller that does not read, it is not read either.
constexpr size_t kMaxQueuedFrames = 4096;

absl::string_view Text(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

const nghttp2_option* Options() {
  static const nghttp2_option* const options = [] {
    nghttp2_option* made = nullptr;
    if (nghttp2_option_new(&made) != 0) abort();
    nghttp2_option_set_no_auto_window_update(made, 1);
    nghttp2_option_set_no_closed_streams(made, 1);
    // Some clients give the socket's path as the authority, which HTTP does not allow.
    nghttp2_option_set_no_http_messaging(made, 1);
    // A program that cancels many calls must not lose the others. Only its own helper pays.
    nghttp2_option_set_stream_reset_rate_limit(made, UINT32_MAX, UINT32_MAX);
#if NGHTTP2_VERSION_NUM >= 0x014300
    nghttp2_option_set_glitch_rate_limit(made, UINT32_MAX, UINT32_MAX);
#endif
    return made;
  }();
  return options;
}

CallerConnection& Self(void* user_data) { return *static_cast<CallerConnection*>(user_data); }

}  // namespace

const nghttp2_session_callbacks* CallerConnection::Callbacks() {
  static nghttp2_session_callbacks* callbacks = nullptr;
  if (callbacks != nullptr) return callbacks;
  if (nghttp2_session_callbacks_new(&callbacks) != 0) abort();
  nghttp2_session_callbacks_set_on_begin_headers_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame* frame, void* self) {
        if (frame->headers.cat == NGHTTP2_HCAT_REQUEST) Self(self).OnBegin(frame->hd.stream_id);
        return 0;
      });
  nghttp2_session_callbacks_set_on_header_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name,
                    size_t name_size, const uint8_t* value, size_t size, uint8_t, void* self) {
        Stream* stream = Self(self).Find(frame->hd.stream_id);
        if (stream != nullptr && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
          stream->OnHeader(Text(name, name_size), Text(value, size));
        }
        return 0;
      });
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
      callbacks, [](nghttp2_session* session, uint8_t, int32_t id, const uint8_t* data, size_t size,
                    void* self) {
        // At once, so that one call's unread input holds up no other call.
        nghttp2_session_consume_connection(session, size);
        if (Stream* stream = Self(self).Find(id)) stream->OnData(Text(data, size));
        return 0;
      });
  nghttp2_session_callbacks_set_on_frame_recv_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame* frame, void* self) {
        Self(self).OnFrame(*frame);
        return 0;
      });
  nghttp2_session_callbacks_set_on_frame_send_callback(
      callbacks, [](nghttp2_session* session, const nghttp2_frame* frame, void*) {
        // After the status, a caller that is still sending is told to stop.
        const int32_t id = frame->hd.stream_id;
        if (frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0 &&
            nghttp2_session_get_stream_remote_close(session, id) == 0) {
          nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
        }
        return 0;
      });
  nghttp2_session_callbacks_set_on_stream_close_callback(
      callbacks, [](nghttp2_session*, int32_t id, uint32_t, void* self) {
        Self(self).server_.CountStreams(-Self(self).streams_.erase(id));
        return 0;
      });
  return callbacks;
}

CallerConnection::CallerConnection(Server& server, UniqueFd socket, ToHelper::Connection origin)
    : Task(server.loop()), server_(server), socket_(std::move(socket)), origin_(std::move(origin)) {
  if (nghttp2_session_server_new2(&session_, Callbacks(), this, Options()) != 0) abort();
  const nghttp2_settings_entry window = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowBytes};
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, &window, 1);
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, 1 << 30);
  Wake();
}

CallerConnection::~CallerConnection() {
  Unwatch(socket_.get());
  // Closing would not do: the broker has a copy, by which it counts the caller's connections.
  shutdown(socket_.get(), SHUT_RDWR);
  nghttp2_session_del(session_);
  server_.CountStreams(-streams_.size());
}

bool CallerConnection::HasUnsentAnswer() const {
  const auto finished = [](const auto& keyed) { return keyed.second.finished(); };
  return unsent_.size() != 0 || std::ranges::any_of(streams_, finished);
}

void CallerConnection::Work() {
  const auto backed_up = [this] {
    return nghttp2_session_get_outbound_queue_size(session_) > kMaxQueuedFrames;
  };
  const bool valid = backed_up() || Receive();
  // Even after a bad frame, so that the caller learns of its fault.
  const bool open = Send() && valid;
  uint32_t events = unsent_.size() != 0 ? EPOLLOUT : EPOLLHUP;
  if (!backed_up()) events |= EPOLLIN;
  const bool wanted = nghttp2_session_want_read(session_) != 0 || unsent_.size() != 0;
  if (!open || !wanted || !Watch(socket_.get(), events).ok()) server_.Remove(*this);
}

bool CallerConnection::Receive() {
  uint8_t bytes[kBurstBytes];
  const ssize_t got = recv(socket_.get(), bytes, sizeof(bytes), MSG_DONTWAIT);
  if (got <= 0) return got < 0 && errno == EAGAIN;
  server_.NoteGrowth(got);
  return nghttp2_session_mem_recv(session_, bytes, got) >= 0;
}

bool CallerConnection::Send() {
  for (const uint8_t* frame = nullptr; unsent_.size() < kBurstBytes;) {
    const ssize_t size = nghttp2_session_mem_send(session_, &frame);
    if (size < 0) return false;
    if (size == 0) break;
    unsent_.Add(Text(frame, size));
  }
  if (unsent_.size() == 0) return true;
  const bool more = unsent_.size() >= kBurstBytes;
  const ssize_t sent =
      send(socket_.get(), unsent_.view().data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN;
  unsent_.Drop(sent);
  if (more) Wake();
  return true;
}

Stream* CallerConnection::Find(int32_t id) {
  const auto found = streams_.find(id);
  return found == streams_.end() ? nullptr : &found->second;
}

void CallerConnection::OnBegin(int32_t id) {
  if (!server_.HasRoomForCall()) {
    nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id, NGHTTP2_ENHANCE_YOUR_CALM);
  } else if (streams_.try_emplace(id, session_, id, *this, origin_).second) {
    server_.CountStreams(1);
  }
}

void CallerConnection::OnFrame(const nghttp2_frame& frame) {
  Stream* stream = Find(frame.hd.stream_id);
  const bool headers = frame.hd.type == NGHTTP2_HEADERS;
  if (stream == nullptr || (!headers && frame.hd.type != NGHTTP2_DATA)) return;
  if (headers && frame.headers.cat == NGHTTP2_HCAT_REQUEST) server_.Serve(*stream);
  if ((frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0) stream->OnClose();
}

}  // namespace spawnd::rpc
