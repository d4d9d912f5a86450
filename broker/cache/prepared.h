#pragma once

#include <memory>
#include <string>
#include <vector>

#include "broker/sandboxes/guard/covers.h"
#include "broker/sandboxes/local/backend.h"

namespace spawnd::broker {

// A local sandbox for one command that nobody has asked for yet. It is fully confined, and has no
// command, environment or home file. Its plan's holder knows whether that plan still holds; this
// looks after what no plan depends on.
class PreparedSandbox {
 public:
  // Whether such a sandbox can be made before its request.
  static bool Suits(const policy::SpawnPlan& plan);

  // `id` becomes the id of the spawn that uses it.
  static absl::StatusOr<std::unique_ptr<PreparedSandbox>> Make(
      LocalBackend& backend, std::string id, std::shared_ptr<const policy::SpawnPlan> plan,
      const SharedCovers& covers);

  ~PreparedSandbox();

  const std::string& id() const { return id_; }

  // Copies the home's files in. False if it could be told from a new one, and must not be used.
  bool Claim(const SharedCovers& covers);
  // Once, after Claim().
  std::unique_ptr<Runtime> TakeRuntime();

 private:
  PreparedSandbox(std::string id, std::shared_ptr<const policy::SpawnPlan> plan);

  const std::string id_;
  const std::shared_ptr<const policy::SpawnPlan> plan_;
  SharedCovers covers_;
  std::string surroundings_;
  std::unique_ptr<sandbox::Sandbox> sandbox_;
};

}  // namespace spawnd::broker
