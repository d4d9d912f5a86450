#pragma once

#include <google/protobuf/duration.pb.h>
#include <google/protobuf/timestamp.pb.h>

#include "absl/time/time.h"

namespace spawnd {

inline absl::Duration FromProto(const google::protobuf::Duration& duration) {
  return absl::Seconds(duration.seconds()) + absl::Nanoseconds(duration.nanos());
}

// `out` is a Duration, or a Timestamp for the time since the epoch.
template <typename Message>
void ToProto(absl::Duration duration, Message* out) {
  const timespec parts = absl::ToTimespec(duration);
  out->set_seconds(parts.tv_sec);
  out->set_nanos(parts.tv_nsec);
}

inline void ToProto(absl::Time time, google::protobuf::Timestamp* out) {
  ToProto(time - absl::UnixEpoch(), out);
}

}  // namespace spawnd
