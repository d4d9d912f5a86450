#pragma once

#include <cstddef>

// The parts of the wire contract that a .proto file cannot hold. See docs/protocol.md.
namespace spawnd {

inline constexpr char kChannelPreamble[] = "SPAWND-FD/1\n";
inline constexpr size_t kMaxChannelFrameBytes = 64 << 10;
inline constexpr size_t kMaxRequestBytes = 2 << 20;
// A request, as spawnd-rpc passes it to the broker.
inline constexpr size_t kMaxRpcFrameBytes = kMaxRequestBytes + 64;
inline constexpr int kMaxExtraFds = 32;
inline constexpr unsigned kMaxExtraFdNumber = 255;

}  // namespace spawnd
