#pragma once

#include <memory>
#include <string>

#include "broker/sandboxes/backend.h"
#include "broker/sandboxes/container/engine.h"

namespace spawnd::broker {

// Each container has this label, with the name of its directory as the value.
inline constexpr char kContainerLabel[] = "spawnd.container";

// A container as the host knows it: a run of the engine, and a directory in the broker's state. The
// directory is locked while a broker answers for it, and stays until the container is gone.
class Container {
 public:
  static absl::StatusOr<std::unique_ptr<Container>> Create(std::string directory,
                                                           const policy::TargetPlan& engine);
  // The one in `directory` if its broker has died, or else null.
  static std::unique_ptr<Container> Adopt(std::string directory);

  const std::string& directory() const { return directory_; }
  // The socket that is to be mounted for init.
  std::string socket() const;

  // Runs the engine, and returns init's connection.
  absl::StatusOr<UniqueFd> Start(const policy::Strings& arguments, const std::string& image,
                                 const WaitContext& wait);

  // Init may be another user's, and then ends only when its socket closes.
  void Kill() const;
  // Returns when init has ended, and every other process with it.
  void AwaitProcesses() const;

  // Waits for the engine to remove it, or makes it.
  absl::Status Remove();

 private:
  absl::StatusOr<UniqueFd> Accept(int listener, const std::string& image, const WaitContext& wait);
  absl::StatusOr<std::string> Ask(const policy::Strings& arguments) const;

  std::string directory_;
  UniqueFd lock_;
  policy::TargetPlan engine_;
  bool may_exist_ = false;
  std::unique_ptr<EngineCall> run_;
  UniqueFd init_;  // A pidfd.
};

}  // namespace spawnd::broker
