// The ssh-agent's gate. The input is what a worker sends, what the real agent replies, and a
// known_hosts file. Each is tried in every mode.

#include <set>

#include "base/files.h"
#include "helpers/agent/agent_relay.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/sockets.h"

namespace spawnd::fuzz {
namespace {

using gates::GateConfig;

// The profile's one key. The gate never checks its signatures, so it need not be real.
const std::string& Key() {
  static const std::string key = WireString("ssh-ed25519") + WireString(std::string(32, 'K'));
  return key;
}

bool IsTheKey(absl::string_view blob) {
  const std::optional<SshKey> key = ParseKey(blob);
  return key && key->plain == Key();
}

GateConfig ConfigWith(const std::string& known_hosts) {
  GateConfig config;
  config.set_profile("fuzz");
  config.add_keys(Key());
  config.add_namespaces("git");
  config.set_known_hosts(known_hosts);
  for (const int port : {22, 2222}) {
    GateConfig::Host& host = *config.add_hosts();
    host.set_user("git");
    host.set_name("git.example");
    host.set_port(port);
  }
  return config;
}

struct Transcript {
  std::string to_agent;
  std::string to_worker;
  int recorded = 0;  // Signatures that are in the audit log.
};

void Drain(const Sockets& sockets, std::string& into) {
  char bytes[4096];
  for (ssize_t got; (got = recv(sockets.ours.get(), bytes, sizeof(bytes), MSG_DONTWAIT)) > 0;) {
    into.append(bytes, got);
  }
}

void SendAll(const Sockets& sockets, absl::string_view bytes) {
  REQUIRE(WriteAll(sockets.ours.get(), bytes).ok() && shutdown(sockets.ours.get(), SHUT_WR) == 0);
}

Transcript Relay(const GateConfig& config, absl::string_view requests, absl::string_view replies,
                 Dice& dice) {
  Transcript transcript;
  const gates::AgentRules rules(config);
  const gates::Reporter reporter = [&](const gates::GateReport& report) {
    const bool written = dice.Below(8) != 0;
    if (written && !report.has_denial()) ++transcript.recorded;
    return written;
  };
  Sockets worker;
  Sockets agent;
  SendAll(worker, requests);
  SendAll(agent, replies);
  gates::AgentRelay relay(std::move(worker.theirs), std::move(agent.theirs), {rules, reporter});
  for (bool writes = false; relay.Advance(); writes = relay.Wanted().events == POLLOUT) {
    if (!writes) continue;
    Drain(worker, transcript.to_worker);
    Drain(agent, transcript.to_agent);
  }
  return transcript;
}

void CheckSignature(const GateConfig& config, WireReader request,
                    const std::set<absl::string_view>& sessions) {
  REQUIRE(IsTheKey(request.String()));
  WireReader data(request.String());
  if (absl::StartsWith(data.rest(), "SSHSIG")) {
    data.Bytes(6);
    REQUIRE(data.String() == "git");
    return;
  }
  const absl::string_view session = data.String();
  REQUIRE(data.Byte() == 50);
  const absl::string_view user = data.String();
  REQUIRE(data.String() == "ssh-connection");
  REQUIRE(config.any_host() || (user == "git" && sessions.contains(session)));
}

// Nothing but a listing, a binding or a recorded signature: so no adding, removing or locking.
void CheckForwarded(const GateConfig& config, const Transcript& transcript) {
  std::set<absl::string_view> sessions;
  int signatures = 0;
  for (WireReader stream(transcript.to_agent); !stream.done();) {
    WireReader request(stream.String());
    const uint8_t type = request.Byte();
    if (type == 13) {
      ++signatures;
      if (!config.forward()) CheckSignature(config, request, sessions);
    } else if (type == 27) {
      REQUIRE(request.String() == "session-bind@openssh.com");
      request.String();  // The host's key.
      sessions.insert(request.String());
    } else {
      REQUIRE(type == 11 && request.done());
    }
  }
  REQUIRE(signatures == transcript.recorded);
}

void ListsOnlyTheKey(WireReader requests, WireReader answers) {
  while (!answers.done()) {
    WireReader answer(answers.String());
    REQUIRE(answers.ok());
    if (requests.String() != "\x0b" || answer.rest() == gates::kAgentFailure) continue;
    REQUIRE(answer.Byte() == 12);
    for (uint32_t left = answer.Uint32(); left > 0; --left) {
      REQUIRE(IsTheKey(answer.String()));
      answer.String();  // Its comment.
    }
    REQUIRE(answer.done());
  }
}

void Fuzz(absl::string_view input) {
  Dice dice(input);
  const std::string requests = TakeSection(input);
  const std::string replies = TakeSection(input);
  for (const absl::string_view mode : {"hosts", "any host", "forward"}) {
    GateConfig config = ConfigWith(mode == "hosts" ? std::string(input) : "");
    config.set_any_host(mode == "any host");
    config.set_forward(mode == "forward");
    const Transcript transcript = Relay(config, requests, replies, dice);
    CheckForwarded(config, transcript);
    if (!config.forward()) ListsOnlyTheKey(WireReader(requests), WireReader(transcript.to_worker));
  }
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
