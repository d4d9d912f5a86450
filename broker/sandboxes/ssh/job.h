#pragma once

#include <functional>
#include <memory>

#include "broker/sandboxes/backend.h"
#include "broker/sandboxes/ssh/connection.h"

namespace spawnd::broker::ssh {

// Room for one session.
struct Place {
  std::shared_ptr<Connection> connection;
  std::shared_ptr<const UniqueFd> socket;
};
using FindPlace = std::function<absl::StatusOr<Place>(const Patience&)>;

// How long a login, or the start of a command, may take.
inline constexpr absl::Duration kStartLimit = absl::Seconds(60);

class Job : public sandbox::Job {
 public:
  // Whether its remote shell is still waiting for Run().
  virtual bool Ready() const = 0;
};

// `plan` is the runtime's, and outlives the job. One with no `terminal` gets its remote shell now.
absl::StatusOr<std::unique_ptr<Job>> NewJob(const policy::SpawnPlan& plan, bool terminal,
                                            FindPlace find_place, const Patience& patience);

}  // namespace spawnd::broker::ssh
