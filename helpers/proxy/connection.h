#pragma once

#include <utility>
// After <utility>, which Boost 1.74 uses here and does not include.
#include <boost/asio/awaitable.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <functional>
#include <optional>
#include <string>

#include "helpers/proxy/http2/sessions/wire.h"
#include "helpers/proxy/permits.h"
#include "helpers/proxy/text/filters.h"
#include "helpers/proxy/tls.h"
#include "spawnd/unique_fd.h"

// A failure is an exception, and ends only the connection on which it is thrown.
namespace spawnd::proxy {

template <typename T = void>
using Task = boost::asio::awaitable<T>;
using Executor = boost::asio::any_io_executor;
using Clock = std::chrono::steady_clock;

// Runs `task` beside the caller, and then `done`, with what it threw.
void Start(const Executor& executor, Task<> task, std::function<void(std::exception_ptr)> done);

// Wakes the one task that waits for some condition, to look at it again.
class Signal {
 public:
  explicit Signal(const Executor& executor) : timer_(executor) {}
  Task<> Wait(Clock::time_point deadline = Clock::time_point::max());
  void Notify() { timer_.cancel(); }
  Executor executor() { return timer_.get_executor(); }

 private:
  boost::asio::steady_timer timer_;
};

// A socket, with or without TLS on top, or a wire to an HTTP/2 session. It holds no buffer while it
// is idle.
class Stream {
 public:
  explicit Stream(Signal& changed) : changed_(changed), socket_(changed.executor()) {}

  ~Stream() { Close(); }

  void Open(UniqueFd socket);
  // `carrier` is the session's socket, if that serves this wire alone and so ends with it.
  void Open(std::shared_ptr<Wire> wire, std::shared_ptr<Stream> carrier = nullptr);
  // Takes the socket and the counts of `other`, on which nothing may be waiting.
  void TakeOver(Stream& other);
  void Close(bool reset = false);
  void Reset() { Close(/*reset=*/true); }
  bool is_open() const { return socket_.is_open() || (wire_ != nullptr && !aborted_); }
  // Null if it is a socket.
  const Wire* wire() const { return wire_.get(); }

  // Goes on in TLS, of which `input` may hold the first bytes. Whether the handshake succeeded.
  Task<bool> Handshake(Owned<SSL> session);
  const SSL* tls() const { return (carrier_ ? carrier_->tls_ : tls_).get(); }

  Task<> Readable();
  Task<> Writable();
  // Adds to `input`, unless the stream has ended.
  Task<> Fill();
  // The same, but it gives up after `patience`.
  Task<> FillWithin(Clock::duration patience);
  // The same, with only what has arrived.
  void FillNow();
  // Passes on what has arrived, without copying it. False if that takes Fill() and Write().
  Task<bool> SpliceTo(Stream& to);
  // A failure shows in deaf(), because what the peer sent before it may be yet to be read.
  Task<> Write(std::string bytes);
  // Waits until all that was written has left, since a close may discard the rest.
  Task<> Flush();
  // Flushes, and closes this direction.
  Task<> Finish();

  // In all its connections so far, without what TLS adds.
  uint64_t sent() const { return sent_; }
  uint64_t received() const { return received_; }

  // No more will be read.
  bool ended() const { return ended_; }
  // It was reset, or its TLS is malformed.
  bool failed() const { return failed_; }
  // What is written is discarded.
  bool deaf() const { return deaf_; }
  void Deafen();

  // While this is on, every wait throws.
  void Interrupt(bool on);
  // The same, permanently.
  void Drop();
  // That, and a reset at once: not one more byte leaves, and it cannot be opened again.
  void Abort();
  bool aborted() const { return aborted_; }

  // Read, and not yet used.
  std::string input;

 private:
  Task<> Wait(boost::asio::posix::descriptor_base::wait_type what);
  // Until the session changes the wire. If it is `ready`, only while others have their turns.
  Task<> WaitOnWire(bool ready);
  void FillFromWire();
  // Ends every wait.
  void Wake();
  void ReadFailed();
  void WriteFailed();

  Signal& changed_;
  boost::asio::posix::stream_descriptor socket_;
  Owned<SSL> tls_;
  std::shared_ptr<Wire> wire_;
  std::shared_ptr<Stream> carrier_;
  std::optional<boost::asio::steady_timer> woken_;  // It never expires.
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  bool ended_ = false;
  bool failed_ = false;
  bool deaf_ = false;
  bool finished_ = false;
  bool interrupted_ = false;
  bool dropped_ = false;
  bool aborted_ = false;
};

// A task beside its owner, which must not return before ProxyConnection::Stop() has.
struct Subtask {
  Subtask(Signal& changed, Task<> task);
  Subtask(const Subtask&) = delete;

  bool done = false;
  std::exception_ptr error;
};

// A connection in the sandbox, and the one that it leads to.
struct ProxyConnection {
  explicit ProxyConnection(const Executor& executor)
      : changed(executor), inside(changed), outside(changed) {}

  // Relays both ways to the end, and closes both. `filter`, unless it is null, sees what goes in.
  // Nothing goes out until `check` has returned, and if it throws, both are reset.
  Task<> Tunnel(Filter* filter, Task<> check);
  Task<> Tunnel(Filter* filter) { return Tunnel(filter, Task<>()); }
  // Waits until either side has spoken or ended.
  Task<> AwaitFirstWord();
  // Closes so that the client can read what it was sent, even if it is still writing.
  Task<> Linger();
  Task<> Stop(const Subtask& first, const Subtask& second);
  void SandboxEnded();

  // A subtask is done, a stream has gone deaf, or the broker has answered.
  Signal changed;
  Stream inside;
  Stream outside;
  // Whether the sandbox's bytes are being sent on. If so, that continues after the sandbox ends.
  bool delivering = false;
  // It is waiting for a login's tokens, so no change of the policy may close it.
  bool storing = false;
  Permits permits;
};

}  // namespace spawnd::proxy
