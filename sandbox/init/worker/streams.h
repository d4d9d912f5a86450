#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/init/messages/spec.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

struct Streams {
  // The worker's ends, by the number that each is to have.
  std::map<int, UniqueFd> near;
  // The broker's, in the order of control.proto.
  std::vector<UniqueFd> far;
  UniqueFd terminal;  // The slave, if there is one.
};

// Creates what `spec` asks for. A terminal becomes that of this process, which leads a session.
absl::StatusOr<Streams> OpenStreams(const WorkerSpec& spec);

// Gives each descriptor its number, and makes all others close on exec. `keep` is moved out of the
// way if need be. The process must own no descriptors but these.
absl::Status PlaceStreams(std::map<int, UniqueFd>&& near, UniqueFd& keep);

}  // namespace spawnd::sandbox
