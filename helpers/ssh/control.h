#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

// A command's use of its connection's control shell. ControlCommand() lists the orders.
namespace spawnd::remote {

// Whether the broker wants the command killed or has gone, or the command's grace is over.
bool KillWanted();
// When its grace is over. Infinite unless it has been told to end.
absl::Time GraceEnd();
// How many bytes ssh has written, for all sessions. Landlock keeps this process from reading that
// in /proc.
std::optional<uint64_t> BytesWritten();

// Never blocks. After an error, the broker must close the connection.
absl::Status Order(const std::string& order);

class ControlShell {
 public:
  ControlShell(std::string control_tag, std::string own_tag)
      : control_tag_(std::move(control_tag)), own_tag_(std::move(own_tag)) {}

  // Orders "end", and returns whether the witness was alive. It waits until `deadline`, or until
  // KillWanted() turns true. Unavailable means that the connection is lost; after any other error
  // the order is still on its way.
  absl::StatusOr<bool> End(const std::string& arguments, absl::Time deadline) {
    return Ask("end", arguments, deadline);
  }
  // The same for "look", and whether it found anything.
  absl::StatusOr<bool> Look(const std::string& arguments, absl::Time deadline) {
    return Ask("look", arguments, deadline);
  }

 private:
  absl::StatusOr<bool> Ask(const char* order, const std::string& arguments, absl::Time deadline);
  const std::string control_tag_;
  const std::string own_tag_;
  int ends_ = 0;
};

}  // namespace spawnd::remote
