#ifndef SPAWND_SANDBOX_GATES_AGENT_FILTER_H_
#define SPAWND_SANDBOX_GATES_AGENT_FILTER_H_

#include <functional>

#include "absl/strings/string_view.h"
#include "sandbox/gates/gate.pb.h"

namespace spawnd::gates {

using Reporter = std::function<void(const GateReport&)>;

// Decides which of one connection's messages reach the real agent. It does no I/O.
class AgentFilter {
 public:
  enum class Verdict { kForward, kRefuse, kClose };

  AgentFilter(const GateConfig& config, const Reporter& report)
      : config_(config), report_(report) {}

  // `request` is one message, without its length.
  Verdict Check(absl::string_view request) const;

  // Reports a message that cannot be read.
  Verdict Malformed() const;

 private:
  Verdict Refuse(absl::string_view operation) const;
  Verdict CheckExtension(absl::string_view request) const;

  const GateConfig& config_;
  const Reporter& report_;
};

}  // namespace spawnd::gates

#endif  // SPAWND_SANDBOX_GATES_AGENT_FILTER_H_
