#pragma once

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "proto/constants.h"

namespace spawnd::broker {

inline constexpr absl::string_view kHttp2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

enum class Protocol { kUndecided, kRpc, kChannel, kUnknown };

// What a connection speaks, by the bytes that it has sent so far. As many as kHttp2Preface decide.
inline Protocol ProtocolOf(absl::string_view first) {
  if (absl::StartsWith(first, kHttp2Preface)) return Protocol::kRpc;
  if (absl::StartsWith(first, kChannelPreamble)) return Protocol::kChannel;
  const bool begun =
      absl::StartsWith(kHttp2Preface, first) || absl::StartsWith(kChannelPreamble, first);
  return begun ? Protocol::kUndecided : Protocol::kUnknown;
}

}  // namespace spawnd::broker
