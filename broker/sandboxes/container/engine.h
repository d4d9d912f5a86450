#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "broker/secrets/tether.h"
#include "policy/plan/plan.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// One run of podman or docker, with the broker's environment. It ends with this object, or with the
// broker; a container that it has started does not.
class EngineCall {
 public:
  static absl::StatusOr<std::unique_ptr<EngineCall>> Start(const policy::TargetPlan& engine,
                                                           const policy::Strings& arguments);

  // Readable once it has ended.
  int ended_fd() const { return tether_->ended_fd(); }

  // Call it once. An error quotes the last 1,024 bytes of the engine's standard error.
  absl::Status Wait(absl::Duration patience);

  std::string Output() const;

 private:
  UniqueFd output_;
  UniqueFd errors_;
  std::unique_ptr<Tether> tether_;
};

}  // namespace spawnd::broker
