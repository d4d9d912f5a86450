// Turns off the log of Protocol Buffers, whichever version this is built with.

#pragma once

#include <google/protobuf/stubs/common.h>

#if GOOGLE_PROTOBUF_VERSION >= 4022000
#include "absl/log/globals.h"
#else
#include <google/protobuf/stubs/logging.h>
#endif

namespace spawnd {

inline void SilenceProtobuf() {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kInfinity);
#else
  google::protobuf::SetLogHandler(nullptr);
#endif
}

}  // namespace spawnd
