#include "sandbox/gates/agent_filter.h"

#include "absl/strings/str_cat.h"
#include "sandbox/gates/wire.h"

namespace spawnd::gates {
namespace {

// From OpenSSH's PROTOCOL.agent.
enum Request : uint8_t {
  kRemoveAllVersion1 = 9,
  kListKeys = 11,
  kSign = 13,
  kAddKey = 17,
  kRemoveKey = 18,
  kRemoveAll = 19,
  kAddSmartcard = 20,
  kRemoveSmartcard = 21,
  kLock = 22,
  kUnlock = 23,
  kAddConstrainedKey = 25,
  kAddConstrainedSmartcard = 26,
  kExtension = 27,
};

constexpr char kSessionBind[] = "session-bind@openssh.com";

}  // namespace

AgentFilter::Verdict AgentFilter::Check(absl::string_view request) const {
  WireReader reader(request);
  const uint8_t type = reader.Byte();
  if (!reader.ok()) return Malformed();
  switch (type) {
    case kListKeys:
      return reader.done() ? Verdict::kForward : Malformed();
    case kSign:
      reader.String();  // The key.
      reader.String();  // The data.
      reader.Uint32();  // Flags.
      return reader.done() ? Verdict::kForward : Malformed();
    case kExtension:
      return CheckExtension(request.substr(1));
    case kAddKey:
    case kAddSmartcard:
    case kAddConstrainedKey:
    case kAddConstrainedSmartcard:
      return Refuse("add keys to");
    case kRemoveKey:
    case kRemoveAll:
    case kRemoveSmartcard:
    case kRemoveAllVersion1:
      return Refuse("remove keys from");
    case kLock:
    case kUnlock:
      return Refuse("lock or unlock");
    default:
      return Refuse(absl::StrCat("send request ", type, " to"));
  }
}

AgentFilter::Verdict AgentFilter::CheckExtension(absl::string_view request) const {
  WireReader reader(request);
  const absl::string_view name = reader.String();
  if (!reader.ok()) return Malformed();
  // The real agent needs bindings to enforce its own limits on a key's destinations.
  return name == kSessionBind ? Verdict::kForward : Refuse("use an extension of");
}

AgentFilter::Verdict AgentFilter::Refuse(absl::string_view operation) const {
  GateReport report;
  report.set_reason("AGENT_OPERATION_NOT_ALLOWED");
  report.set_message(absl::StrCat("profile \"", config_.profile(), "\" may not ", operation,
                                  " the ssh-agent. Do that outside the sandbox."));
  report_(report);
  return Verdict::kRefuse;
}

AgentFilter::Verdict AgentFilter::Malformed() const {
  GateReport report;
  report.set_reason("AGENT_MALFORMED_MESSAGE");
  report.set_message("a malformed or oversized message to the ssh-agent closed its connection");
  report_(report);
  return Verdict::kClose;
}

}  // namespace spawnd::gates
