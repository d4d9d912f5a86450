#include "helpers/proxy/connection.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/ioctl.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <system_error>

namespace spawnd::proxy {
namespace {

namespace asio = boost::asio;

constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
constexpr size_t kReadBytes = 2 * kRecordBytes;
constexpr size_t kSpliceBytes = 1 << 20;
// A writer waits while this much is on a wire.
constexpr size_t kWireBytes = 64 << 10;
// Pipes count against a limit that all of the user's programs share, so only bulk gets a large one.
constexpr size_t kMaxPipes = 4;
constexpr ssize_t kBulkBytes = 48 << 10;
constexpr int kLargePipeBytes = 1 << 20;
constexpr std::chrono::seconds kLingerLimit(10);

struct Pipe {
  Pipe() { ++count; }
  ~Pipe() { --count; }

  static inline size_t count = 0;
  UniqueFd out;
  UniqueFd in;
  bool large = false;
};

std::unique_ptr<Pipe> NewPipe() {
  int ends[2];
  if (Pipe::count >= kMaxPipes || pipe2(ends, O_NONBLOCK) != 0) return nullptr;
  auto pipe = std::make_unique<Pipe>();
  pipe->out.Reset(ends[0]);
  pipe->in.Reset(ends[1]);
  return pipe;
}

// Empty. A tunnel holds a pipe only while it has bytes in it.
std::unique_ptr<Pipe> spare_pipe = NewPipe();

template <typename T>
bool SetOption(int socket, int level, int name, const T& value) {
  return setsockopt(socket, level, name, &value, sizeof(value)) == 0;
}

Task<> Pump(Stream& from, Stream& to, Filter* filter, Task<> check = {}) {
  if (check.valid()) co_await std::move(check);
  while (true) {
    if (filter != nullptr) {
      filter->Feed(std::exchange(from.input, {}), from.ended());
      from.input = filter->Next();
    }
    if (!from.input.empty()) co_await to.Write(std::exchange(from.input, {}));
    if (from.ended()) break;
    co_await from.Readable();
    bool spliced = false;
    if (filter == nullptr) spliced = co_await from.SpliceTo(to);
    if (!spliced) from.FillNow();
  }
  // A reset is passed on by Tunnel(), and must not look like a clean end first.
  if (from.failed()) {
    co_await to.Flush();
  } else {
    co_await to.Finish();
  }
}

Task<> Discard(Stream& stream) {
  while (!stream.ended()) {
    stream.input.clear();
    co_await stream.Fill();
  }
}

}  // namespace

void Start(const Executor& executor, Task<> task, std::function<void(std::exception_ptr)> done) {
  asio::co_spawn(executor, std::move(task), std::move(done));
}

Task<> Signal::Wait(Clock::time_point deadline) {
  boost::system::error_code ignored;
  timer_.expires_at(deadline);
  co_await timer_.async_wait(asio::redirect_error(asio::use_awaitable, ignored));
}

void Stream::Open(UniqueFd socket) {
  if (aborted_) throw std::runtime_error("aborted");
  Close();
  socket_.assign(socket.get());
  // If this process is killed, a stream that was cut short must not look complete.
  SetOption(socket.get(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
  SetOption(socket.Release(), IPPROTO_TCP, TCP_NODELAY, 1);
  // Not non_blocking(), for which newer versions of Asio make calls that the filter refuses.
  int on = 1;
  if (ioctl(socket_.native_handle(), FIONBIO, &on) != 0) {
    throw std::system_error(errno, std::generic_category());
  }
}

void Stream::Open(std::shared_ptr<Wire> wire, std::shared_ptr<Stream> carrier) {
  if (aborted_) throw std::runtime_error("aborted");
  Close();
  wire_ = std::move(wire);
  carrier_ = std::move(carrier);
  if (!woken_) woken_.emplace(socket_.get_executor(), Clock::time_point::max());
  wire_->wake_handler = [this] { wire_->out.refused && !deaf_ ? Deafen() : Wake(); };
}

void Stream::TakeOver(Stream& other) {
  if (other.aborted_) throw std::runtime_error("aborted");
  socket_.assign(other.socket_.release());
  tls_ = std::move(other.tls_);
  input = std::move(other.input);
  sent_ = other.sent_;
  received_ = other.received_;
  other.Close();
}

void Stream::Close(bool reset) {
  if (const std::shared_ptr<Wire> wire = std::exchange(wire_, nullptr)) {
    wire->in.refused = wire->closed = true;
    wire->wake_handler = wire->cancel = Wire::Nothing;
    wire->wake_session();
  }
  if (const std::shared_ptr<Stream> carrier = std::exchange(carrier_, nullptr)) carrier->Drop();
  if (is_open() && !reset) SetOption(socket_.native_handle(), SOL_SOCKET, SO_LINGER, linger{});
  tls_.reset();
  boost::system::error_code ignored;
  socket_.close(ignored);
  input.clear();
  ended_ = failed_ = deaf_ = finished_ = false;
}

Task<bool> Stream::Handshake(Owned<SSL> session) {
  tls_ = std::move(session);
  SSL* tls = tls_.get();
  const int fd = socket_.native_handle();
  Owned<BIO> early(BIO_new(BIO_s_mem()));
  if (!early || SSL_set_wfd(tls, fd) != 1) co_return false;
  BIO_write(early.get(), input.data(), static_cast<int>(input.size()));
  input.clear();
  SSL_set0_rbio(tls, early.release());
  for (bool on_socket = false;;) {
    ERR_clear_error();
    const int error = SSL_get_error(tls, SSL_do_handshake(tls));
    if (error == SSL_ERROR_WANT_WRITE) {
      co_await Writable();
    } else if (error != SSL_ERROR_WANT_READ) {
      co_return error == SSL_ERROR_NONE&& on_socket;
    } else {
      if (!std::exchange(on_socket, true) && SSL_set_rfd(tls, fd) != 1) co_return false;
      co_await Readable();
    }
  }
}

Task<> Stream::Wait(asio::posix::descriptor_base::wait_type what) {
  boost::system::error_code error;
  if (!interrupted_) {
    co_await socket_.async_wait(what, asio::redirect_error(asio::use_awaitable, error));
  }
  if (interrupted_) throw std::runtime_error("interrupted");
  // Deafen() wakes a writer by cancelling, and the reader with it.
  if (error && error != asio::error::operation_aborted) throw boost::system::system_error(error);
}

Task<> Stream::WaitOnWire(bool ready) {
  boost::system::error_code ignored;
  if (!interrupted_ && ready) {
    co_await asio::post(socket_.get_executor(), asio::use_awaitable);
  } else if (!interrupted_) {
    co_await woken_->async_wait(asio::redirect_error(asio::use_awaitable, ignored));
  }
  if (interrupted_) throw std::runtime_error("interrupted");
}

void Stream::Wake() {
  boost::system::error_code ignored;
  if (socket_.is_open()) socket_.cancel(ignored);
  if (woken_) woken_->cancel();
}

Task<> Stream::Readable() {
  // Even if bytes are there, so that a busy connection gives the others their turns.
  if (input.empty()) input.shrink_to_fit();
  if (wire_) return WaitOnWire(!wire_->in.bytes.empty() || wire_->in.ended);
  return Wait(asio::posix::descriptor_base::wait_read);
}

Task<> Stream::Writable() {
  if (wire_) return WaitOnWire(deaf_ || wire_->out.bytes.size() < kWireBytes);
  return Wait(asio::posix::descriptor_base::wait_write);
}

Task<> Stream::Fill() {
  for (const size_t had = input.size(); input.size() == had && !ended_;) {
    co_await Readable();
    FillNow();
  }
}

Task<> Stream::FillWithin(Clock::duration patience) {
  asio::steady_timer timer(socket_.get_executor(), patience);
  // The timer's handler may run after this has returned.
  const auto late = std::make_shared<bool>(false);
  timer.async_wait([this, weak = std::weak_ptr(late)](boost::system::error_code) {
    const std::shared_ptr<bool> flag = weak.lock();
    if (flag == nullptr) return;
    *flag = true;
    Wake();
  });
  for (const size_t had = input.size(); input.size() == had && !ended_ && !*late;) {
    co_await Readable();
    FillNow();
  }
}

void Stream::FillFromWire() {
  std::string& bytes = wire_->in.bytes;
  const size_t size = std::min(bytes.size(), kReadBytes);
  received_ += size;
  input.append(bytes, 0, size);
  bytes.erase(0, size);
  if (!bytes.empty()) return;
  bytes.shrink_to_fit();
  ended_ = wire_->in.ended;
  if (size != 0) wire_->wake_session();
}

void Stream::FillNow() {
  if (ended_) return;
  if (wire_) return FillFromWire();
  char bytes[kReadBytes];
  size_t size = 0;
  if (!tls_) {
    const ssize_t got = read(socket_.native_handle(), bytes, sizeof(bytes));
    if (got < 0 && errno != EAGAIN) ReadFailed();
    if (got == 0) ended_ = true;
    if (got > 0) size = got;
  }
  // Whole records, so that nothing waits inside OpenSSL, where Readable() would not see it.
  while (tls_ && size + kRecordBytes <= sizeof(bytes)) {
    ERR_clear_error();
    const int got = SSL_read(tls_.get(), bytes + size, kRecordBytes);
    if (got > 0) {
      size += got;
      continue;
    }
    const int error = SSL_get_error(tls_.get(), got);
    if (error == SSL_ERROR_ZERO_RETURN) {
      ended_ = true;
    } else if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) {
      ReadFailed();
    }
    break;
  }
  received_ += size;
  input.append(bytes, size);
  explicit_bzero(bytes, size);
}

Task<bool> Stream::SpliceTo(Stream& to) {
  std::unique_ptr<Pipe> pipe;
  if (!tls_ && !to.tls_ && !wire_ && !to.wire_ && !to.deaf_)
    pipe = spare_pipe ? std::move(spare_pipe) : NewPipe();
  if (!pipe) co_return false;
  ssize_t left = splice(socket_.native_handle(), nullptr, pipe->in.get(), nullptr, kSpliceBytes,
                        SPLICE_F_NONBLOCK);
  if (left < 0 && errno != EAGAIN) ReadFailed();
  if (left >= kBulkBytes && !std::exchange(pipe->large, true)) {
    fcntl(pipe->in.get(), F_SETPIPE_SZ, kLargePipeBytes);  // If not, it is only slower.
  }
  // splice() also stops at urgent data, so only read() can tell that a stream has ended.
  const bool moved = left > 0;
  if (moved) received_ += left;
  while (left > 0 && !to.deaf_) {
    const ssize_t sent = splice(pipe->out.get(), nullptr, to.socket_.native_handle(), nullptr, left,
                                SPLICE_F_NONBLOCK);
    if (sent > 0) {
      left -= sent;
      to.sent_ += sent;
    } else if (errno == EAGAIN) {
      co_await to.Writable();
    } else {
      to.WriteFailed();
    }
  }
  if (left <= 0) spare_pipe = std::move(pipe);
  co_return moved;
}

Task<> Stream::Write(std::string bytes) {
  if (wire_) {
    if (deaf_ || bytes.empty()) co_return;
    sent_ += bytes.size();
    wire_->out.bytes += bytes;
    wire_->wake_session();
    while (!deaf_ && wire_->out.bytes.size() >= kWireBytes) co_await Writable();
    co_return;
  }
  for (size_t done = 0; done < bytes.size() && !deaf_;) {
    const int size = static_cast<int>(bytes.size() - done);
    if (tls_) ERR_clear_error();
    const int sent = tls_ ? SSL_write(tls_.get(), &bytes[done], size)
                          : write(socket_.native_handle(), &bytes[done], size);
    if (sent > 0) {
      done += sent;
      sent_ += sent;
    } else if (tls_ ? SSL_get_error(tls_.get(), sent) == SSL_ERROR_WANT_WRITE : errno == EAGAIN) {
      co_await Writable();
    } else {
      WriteFailed();
    }
  }
}

Task<> Stream::Flush() {
  if (wire_) {
    while (!deaf_ && !wire_->out.bytes.empty()) co_await WaitOnWire(/*ready=*/false);
    co_return;
  }
  // With this mark, a socket is writable only when it has nothing left to send.
  if (!deaf_ && SetOption(socket_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1)) {
    co_await Writable();
  }
}

Task<> Stream::Finish() {
  if (std::exchange(finished_, true)) co_return;
  if (wire_) {
    // With no flush: a parser leaves the end of a chunk on the wire until it has more.
    if (deaf_) co_return;
    wire_->out.ended = true;
    wire_->wake_session();
    // A close would take the carrier along, and what that has yet to send.
    while (carrier_ && !deaf_) co_await WaitOnWire(/*ready=*/false);
    co_return;
  }
  co_await Flush();
  if (deaf_) co_return;
  if (tls_) SSL_shutdown(tls_.get());
  shutdown(socket_.native_handle(), SHUT_WR);
}

void Stream::ReadFailed() {
  ended_ = true;
  WriteFailed();
}

void Stream::WriteFailed() {
  // The kernel tells of a reset once, to a read or a write. EPIPE means that a clean end came
  // first.
  if (errno != EPIPE || ended_) failed_ = true;
  Deafen();
}

void Stream::Deafen() {
  deaf_ = true;
  Wake();
  changed_.Notify();
}

void Stream::Interrupt(bool on) {
  interrupted_ = on || dropped_;
  if (on) Wake();
}

void Stream::Drop() {
  dropped_ = true;
  Interrupt(true);
}

void Stream::Abort() {
  Drop();
  Deafen();
  // These keep OpenSSL from the descriptor's number, which another socket may get.
  aborted_ = ended_ = failed_ = true;
  if (carrier_) carrier_->Abort();
  if (wire_) {
    wire_->out.bytes.clear();
    wire_->in.refused = true;
    wire_->wake_session();
  }
  boost::system::error_code ignored;
  socket_.close(ignored);
}

Subtask::Subtask(Signal& changed, Task<> task) {
  Start(changed.executor(), std::move(task), [this, &changed](std::exception_ptr thrown) {
    done = true;
    error = std::move(thrown);
    changed.Notify();
  });
}

Task<> ProxyConnection::Tunnel(Filter* filter, Task<> check) {
  delivering = true;
  const Subtask out(changed, Pump(inside, outside, nullptr, std::move(check)));
  const Subtask in(changed, Pump(outside, inside, filter));
  // A side is over when it has no more to say and can be told no more.
  while (!(out.done && (in.done || inside.deaf())) && !(in.done && outside.deaf()) && !out.error &&
         !in.error) {
    co_await changed.Wait();
  }
  const bool reset = inside.failed() || outside.failed() || out.error || in.error;
  co_await Stop(out, in);
  for (Stream* stream : {&inside, &outside}) reset ? stream->Reset() : stream->Close();
}

Task<> ProxyConnection::AwaitFirstWord() {
  if (!inside.input.empty() || !outside.input.empty()) co_return;
  const Subtask client(changed, inside.Fill());
  const Subtask server(changed, outside.Fill());
  while (!client.done && !server.done) co_await changed.Wait();
  co_await Stop(client, server);
}

Task<> ProxyConnection::Linger() {
  outside.Close();
  if (!inside.is_open()) co_return;
  const Subtask reading(changed, Discard(inside));
  const Subtask writing(changed, inside.Finish());
  while (!writing.done) co_await changed.Wait();
  const Clock::time_point deadline = Clock::now() + kLingerLimit;
  while (!reading.done && Clock::now() < deadline) co_await changed.Wait(deadline);
  co_await Stop(reading, writing);
}

Task<> ProxyConnection::Stop(const Subtask& first, const Subtask& second) {
  inside.Interrupt(true);
  outside.Interrupt(true);
  while (!first.done || !second.done) co_await changed.Wait();
  inside.Interrupt(false);
  outside.Interrupt(false);
}

void ProxyConnection::SandboxEnded() {
  inside.Deafen();
  if (delivering) return;
  inside.Drop();
  outside.Drop();
}

}  // namespace spawnd::proxy
