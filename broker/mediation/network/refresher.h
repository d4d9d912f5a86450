#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "broker/mediation/gate.h"
#include "broker/mediation/network/dials.h"
#include "broker/mediation/network/network.h"

namespace spawnd::broker {

// Fetches the values behind one sandbox's placeholders again. The proxy asks before it uses one, so
// an idle sandbox costs nothing, and this sets the pace, so a worker cannot run a command in a
// loop.
class Refresher {
 public:
  Refresher(const GateContext& context, Network& network) : context_(context), network_(network) {}
  // A fetch uses the broker's parts, so this waits for those that were given up.
  ~Refresher() { AwaitRelease(std::move(fetching_), absl::Seconds(2)); }

  // Why a value that is kept may be of no more use.
  enum class Doubt { kNone, kRejected, kExpiring };

  // Calls `done` once `network` has the latest value.
  void Refresh(const std::string& name, Doubt doubt, Dials& threads, std::function<void()> done);
  // The rules have changed, which may have mended a source.
  void Reset() { paces_.clear(); }

 private:
  // The earliest times for the next fetch, by MonotonicNow().
  struct Pace {
    absl::Time check = absl::InfinitePast();
    absl::Time after_rejection = absl::InfinitePast();
    absl::Time renewal = absl::InfinitePast();
    bool failing = false;
  };

  void Take(const std::string& name, const policy::SecretSource& source,
            absl::StatusOr<Secret> value);

  const GateContext& context_;
  Network& network_;
  std::map<std::string, Pace> paces_;
  std::shared_ptr<const void> fetching_ = std::make_shared<int>();  // Each fetch holds it.
};

}  // namespace spawnd::broker
