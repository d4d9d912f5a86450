#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/ipc/process.h"
#include "policy/plan/plan.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// One run of podman or docker, with the broker's environment. It ends with this object, or with the
// broker; a container that it has started does not.
class EngineCall {
 public:
  static absl::StatusOr<std::unique_ptr<EngineCall>> Start(const policy::TargetPlan& engine,
                                                           const policy::Strings& arguments);
  ~EngineCall();

  // Readable once it has ended.
  int ended_fd() const { return tether_.get(); }

  // Once. An error has the end of what the engine printed.
  absl::Status Wait(absl::Duration patience);

  std::string Output() const;

 private:
  UniqueFd tether_;
  UniqueFd output_;
  UniqueFd errors_;
  Process process_;
};

}  // namespace spawnd::broker
