#include "helpers/agent/agent_filter.h"

#include "helpers/agent/crypto.h"

namespace spawnd::gates {
namespace {

// From OpenSSH's PROTOCOL.agent.
enum Request : uint8_t {
  kListVersion1 = 1,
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

constexpr char kSuccess[] = "\x06";
constexpr char kKeyList[] = "\x0c";
// OpenSSH's own limit.
constexpr size_t kMaxBindings = 16;
// Bounds the gate's memory, since it keeps each binding. OpenSSH's are far smaller.
constexpr size_t kMaxHostKeyBytes = 32 << 10;

}  // namespace

AgentFilter::Verdict AgentFilter::Check(absl::string_view request) {
  WireReader reader(request);
  last_request_ = reader.Byte();
  if (!reader.ok()) return Malformed();
  switch (last_request_) {
    case kListKeys:
      return reader.done() ? Verdict::kForward : Malformed();
    case kSign:
      return Sign(reader);
    case kExtension:
      return Extension(reader);
    case kListVersion1:
      // Old clients always ask for SSH-1 keys, so this fails without a report.
      return Verdict::kRefuse;
    case kAddKey:
    case kAddSmartcard:
    case kAddConstrainedKey:
    case kAddConstrainedSmartcard:
      return RefuseOperation("add keys to");
    case kRemoveKey:
    case kRemoveAll:
    case kRemoveSmartcard:
    case kRemoveAllVersion1:
      return RefuseOperation("remove keys from");
    case kLock:
    case kUnlock:
      return RefuseOperation("lock or unlock");
    default:
      return RefuseOperation(absl::StrCat("send request ", last_request_, " to"));
  }
}

AgentFilter::Verdict AgentFilter::Sign(WireReader request) const {
  const absl::string_view key = request.String();
  const absl::string_view data = request.String();
  request.Uint32();  // Flags, which choose RSA's hash.
  if (!request.done()) return Malformed();
  while (true) {
    const unsigned version = rules_.version();
    const GateReport report = rules_.Judge(key, data, bindings_);
    if (!report_(report) || report.has_denial()) return Verdict::kRefuse;
    // New rules may have come with the receipt.
    if (rules_.version() == version) return Verdict::kForward;
  }
}

AgentFilter::Verdict AgentFilter::Extension(WireReader request) {
  const absl::string_view name = request.String();
  if (!request.ok()) return Malformed();
  if (name == "session-bind@openssh.com") return Bind(request);
  // It only asks which extensions there are, and a failure is a usual answer.
  if (name == "query") return Verdict::kRefuse;
  return RefuseOperation(absl::StrCat("use the extension ", Quoted(name), " of"));
}

// A binding is forwarded, because the real agent needs it for its own limits on a key. Whether its
// host is allowed waits for a login: ssh binds even when it will log in some other way.
AgentFilter::Verdict AgentFilter::Bind(WireReader request) {
  const absl::string_view blob = request.String();
  const absl::string_view session_id = request.String();
  const absl::string_view signature = request.String();
  const bool forwarding = request.Byte() != 0;
  if (!request.done() || blob.size() > kMaxHostKeyBytes) return Malformed();
  if (!rules_.checks_hosts()) return Verdict::kForward;

  std::vector<Binding>& verified = bindings_.verified;
  if (bindings_.failed) return FailBinding("an earlier one failed");
  if (verified.size() >= kMaxBindings) return FailBinding("there are too many");
  for (const Binding& earlier : verified) {
    if (!earlier.forwarding) return FailBinding("the connection is already bound for a login");
    if (earlier.session_id == session_id) return FailBinding("that session is already bound");
  }
  std::optional<SshKey> key = ParseKey(blob);
  if (!key || !IsSessionId(session_id) || !Verify(key->plain, signature, session_id)) {
    return FailBinding("it has no valid Ed25519, ECDSA or RSA SHA-2 signature by the host's key");
  }
  verified.push_back({*std::move(key), std::string(session_id), forwarding});
  return Verdict::kForward;
}

AgentFilter::Verdict AgentFilter::FailBinding(absl::string_view why) {
  bindings_.failed = true;
  return Refuse(rules_.Deny(AGENT_BAD_BINDING, "refused a session binding: ", why,
                            ". With ssh_agent.hosts, that connection can sign no login."));
}

std::string AgentFilter::Answer(absl::string_view reply) const {
  if (last_request_ == kListKeys && rules_.checks_keys()) return NamedKeysOnly(reply);
  // The binding holds here even if the real agent has never heard of them.
  if (last_request_ == kExtension && rules_.checks_hosts()) return kSuccess;
  return std::string(reply);
}

std::string AgentFilter::NamedKeysOnly(absl::string_view reply) const {
  WireReader reader(reply);
  if (reader.Bytes(1) != kKeyList) return kAgentFailure;
  std::string keys;
  uint32_t count = 0;
  for (uint32_t left = reader.Uint32(); left > 0 && reader.ok(); --left) {
    const absl::string_view key = reader.String();
    const absl::string_view comment = reader.String();
    if (!rules_.NamesKey(key)) continue;
    absl::StrAppend(&keys, WireString(key), WireString(comment));
    ++count;
  }
  return reader.done() ? absl::StrCat(kKeyList, WireUint32(count), keys) : kAgentFailure;
}

AgentFilter::Verdict AgentFilter::Malformed() const {
  Refuse(rules_.Deny(AGENT_MALFORMED_MESSAGE,
                     "sent the ssh-agent a malformed or oversized message, which closed that "
                     "connection."));
  return Verdict::kClose;
}

void AgentFilter::LostAgent() const {
  Refuse(rules_.Deny(AGENT_UNAVAILABLE,
                     "lost its connection to the ssh-agent. Check that the agent is running."));
}

AgentFilter::Verdict AgentFilter::RefuseOperation(absl::string_view operation) const {
  return Refuse(rules_.Deny(AGENT_OPERATION_NOT_ALLOWED, "may not ", operation,
                            " the ssh-agent. Do that outside the sandbox."));
}

AgentFilter::Verdict AgentFilter::Refuse(Denial denial) const {
  GateReport report;
  *report.mutable_denial() = std::move(denial);
  report_(report);
  return Verdict::kRefuse;
}

}  // namespace spawnd::gates
