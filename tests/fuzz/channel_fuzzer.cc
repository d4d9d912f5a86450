// A connection's first bytes, and frames. The input is a stream, with or without a preamble.

#include <cstring>

#include "absl/strings/strip.h"
#include "base/ipc/frame.h"
#include "base/ssh/wire.h"
#include "broker/accept/greeting.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/sockets.h"

namespace spawnd::fuzz {
namespace {

using broker::kHttp2Preface;
using broker::Protocol;

// Far below the real one, so that an input can reach it.
constexpr size_t kLimit = 300;

// However the bytes arrive, the first verdict stands, and comes within what the acceptor peeks at.
void CheckGreeting(absl::string_view input) {
  const Protocol whole = broker::ProtocolOf(input);
  REQUIRE((whole == Protocol::kChannel) == (input.substr(0, 12) == "SPAWND-FD/1\n"));
  REQUIRE((whole == Protocol::kRpc) == (input.substr(0, 24) == kHttp2Preface));
  bool decided = false;
  for (size_t size = 0; size <= kHttp2Preface.size(); ++size) {
    const Protocol early = broker::ProtocolOf(input.substr(0, size));
    decided = decided || early != Protocol::kUndecided || size == kHttp2Preface.size();
    REQUIRE(!decided || early == whole);
  }
}

// Unlike SendFrame, this puts a descriptor on any byte.
void SendPiece(int socket, std::string piece, int fd) {
  iovec part = {piece.data(), piece.size()};
  msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {};
  if (fd >= 0) {
    const cmsghdr rights = {CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(control, &rights, sizeof(rights));
    memcpy(control + CMSG_LEN(0), &fd, sizeof(fd));
    header.msg_control = control;
    header.msg_controllen = sizeof(control);
  }
  REQUIRE(TEMP_FAILURE_RETRY(sendmsg(socket, &header, 0)) == static_cast<ssize_t>(piece.size()));
}

// A frame has the layout of a string in SSH, so that reader gives a second opinion.
void CheckReceiving(absl::string_view stream, Dice& dice, int fd) {
  Sockets sockets;
  const bool stray_fds = dice.Below(4) == 0;
  for (std::string& piece : dice.Cut(stream)) {
    SendPiece(sockets.ours.get(), std::move(piece), stray_fds && dice.Below(2) == 0 ? fd : -1);
  }
  sockets.ours.Reset();
  for (WireReader expected(stream);;) {
    const absl::StatusOr<Frame> frame = ReceiveFrame(sockets.theirs.get(), kLimit);
    if (stray_fds && absl::IsResourceExhausted(frame.status())) return;
    REQUIRE(IsClosed(frame.status()) == expected.done());
    const uint32_t length = expected.Uint32();
    REQUIRE(absl::IsOutOfRange(frame.status()) == (length > kLimit));
    const absl::string_view bytes = expected.Bytes(length);
    REQUIRE(frame.ok() == (expected.ok() && length <= kLimit));
    if (!frame.ok()) return;
    REQUIRE(frame->bytes == bytes && (stray_fds || frame->fds.empty()));
  }
}

// Frames that wait in a socket together each keep their own descriptors.
void CheckSending(absl::string_view stream, Dice& dice, int fd) {
  Sockets sockets;
  const std::vector<std::string> pieces = dice.Cut(stream);
  std::vector<size_t> counts;
  for (const std::string& piece : pieces) {
    const size_t count = dice.Below(32) == 0 ? kMaxFrameFds : dice.Below(3);
    REQUIRE(SendFrame(sockets.ours.get(), piece, std::vector<int>(count, fd)).ok());
    counts.push_back(count);
  }
  for (size_t i = 0; i < pieces.size(); ++i) {
    const absl::StatusOr<Frame> frame = ReceiveFrame(sockets.theirs.get(), pieces[i].size());
    REQUIRE(frame.ok() && frame->bytes == pieces[i] && frame->fds.size() == counts[i]);
  }
}

void Fuzz(absl::string_view input) {
  CheckGreeting(input);
  Dice dice(input);
  absl::ConsumePrefix(&input, kChannelPreamble);
  Sockets passed;
  CheckReceiving(input, dice, passed.theirs.get());
  CheckSending(input, dice, passed.theirs.get());
  // A copy that had leaked would keep the connection open.
  passed.theirs.Reset();
  char byte;
  REQUIRE(recv(passed.ours.get(), &byte, 1, MSG_DONTWAIT) == 0);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
