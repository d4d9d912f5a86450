#pragma once

#include <functional>
#include <system_error>
#include <thread>

#include "absl/status/statusor.h"
#include "base/refusal.h"

namespace spawnd {

// Running out of threads refuses one request; it does not end the broker.
template <typename Function>
absl::StatusOr<std::thread> StartThread(Function function) {
  try {
    return std::thread(std::move(function));
  } catch (const std::system_error& error) {
    return Refuse(reason::kLimitExceeded, "the broker cannot start a thread: ", error.what(),
                  ". Wait for spawns to end, or raise its limit on processes.");
  }
}

// Runs `task` at once, on a thread that has just finished another or on a new one.
absl::Status RunOnSpareThread(std::function<void()> task);

}  // namespace spawnd
