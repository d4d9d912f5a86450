#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "spawnd/unique_fd.h"

// Limits on memory, processor time and processes, through a delegated cgroup v2:
//
//   OWN/broker                the broker, and sandboxes that need no cgroup of their own
//   OWN/sandboxes/ID          one sandbox's limits
//   OWN/sandboxes/ID/inside   its processes, and a copy of the limits for them to read. A worker
//                             gets this far up and no further, so it cannot reach the others.
namespace spawnd::sandbox {

struct ResourceLimits {
  std::optional<uint64_t> memory_bytes;
  std::optional<double> cpus;
  std::optional<size_t> processes;

  bool any() const { return memory_bytes || cpus || processes; }
};

// A count that the kernel does not keep for a cgroup is zero.
struct CgroupUsage {
  absl::Duration user_time;
  absl::Duration system_time;
  uint64_t peak_memory_bytes = 0;
  uint64_t memory_limit_kills = 0;
  uint64_t process_limit_hits = 0;
};

// One sandbox's cgroup. Destroying this waits for its processes to be gone, and removes it.
class Cgroup {
 public:
  explicit Cgroup(std::string path) : path_(std::move(path)) {}
  Cgroup(const Cgroup&) = delete;
  ~Cgroup();

  // For CLONE_INTO_CGROUP.
  absl::StatusOr<UniqueFd> OpenInside() const;

  CgroupUsage Usage() const;

 private:
  const std::string path_;
};

class CgroupTree {
 public:
  // Takes over this process's cgroup if it has that to itself, and removes what a killed broker
  // left there. Call it before starting any other process.
  static CgroupTree Claim();

  bool claimed() const { return !sandboxes_.empty(); }

  // Those of "memory", "cpus" and "processes" that work. If that is not all, problem() has the fix.
  const std::vector<std::string>& enforceable() const { return enforceable_; }
  // Refuses any other, as CANNOT_ENFORCE.
  absl::Status CheckEnforceable(const ResourceLimits& limits) const;
  const std::string& problem() const { return problem_; }

  // A limit that cannot be enforced is a CANNOT_ENFORCE refusal. Thread-safe.
  absl::StatusOr<std::unique_ptr<Cgroup>> Create(const std::string& id,
                                                 const ResourceLimits& limits) const;

 private:
  absl::Status TakeOver();

  std::string sandboxes_;
  std::vector<std::string> enforceable_;
  std::string problem_;
};

}  // namespace spawnd::sandbox
