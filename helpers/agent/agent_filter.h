#pragma once

#include <functional>
#include <string>

#include "absl/strings/string_view.h"
#include "helpers/agent/agent_rules.h"

namespace spawnd::gates {

// Returns once the broker has recorded the report: whether a signature may go ahead.
using Reporter = std::function<bool(const GateReport&)>;

inline constexpr char kAgentFailure[] = "\x05";

// Decides which of one connection's messages reach the real agent, and what comes back. Messages
// here are without their length.
class AgentFilter {
 public:
  enum class Verdict { kForward, kRefuse, kClose };

  AgentFilter(const AgentRules& rules, const Reporter& report) : rules_(rules), report_(report) {}

  Verdict Check(absl::string_view request);

  // What the worker gets of the real agent's reply to the last request.
  std::string Answer(absl::string_view reply) const;

  // Reports a request that cannot be read.
  Verdict Malformed() const;

  // Reports that the real agent has gone, or makes no sense.
  void LostAgent() const;

 private:
  Verdict Sign(WireReader request) const;
  Verdict Extension(WireReader request);
  Verdict Bind(WireReader request);
  Verdict FailBinding(absl::string_view why);
  Verdict RefuseOperation(absl::string_view operation) const;
  Verdict Refuse(Denial denial) const;
  std::string NamedKeysOnly(absl::string_view reply) const;

  const AgentRules& rules_;
  const Reporter& report_;
  Bindings bindings_;
  uint8_t last_request_ = 0;
};

}  // namespace spawnd::gates
