// The broker, given the frames of a helper that has been taken over. The first byte says which:
// spawnd-rpc, spawnd-gate, spawnd-proxy or spawnd-git. The policy allows no command and no host.

#include <filesystem>
#include <fstream>

#include "base/files.h"
#include "base/ipc/socket.h"
#include "base/paths.h"
#include "base/text.h"
#include "broker/broker.h"
#include "broker/config.h"
#include "broker/mediation/agent_gate.h"
#include "broker/mediation/network/network_gate.h"
#include "policy/model/load/codec.h"
#include "policy/model/parse/load.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/sockets.h"

namespace spawnd::fuzz {
namespace {

constexpr char kCanary[] = "canary-value";

const std::string& Scratch() {
  static std::string directory = std::filesystem::temp_directory_path() / "spawnd-fuzz-XXXXXX";
  static const bool made = mkdtemp(directory.data()) != nullptr &&
                           atexit([] { std::filesystem::remove_all(directory); }) == 0;
  REQUIRE(made);
  return directory;
}

// Says what spawnd-policy would. Under a sanitizer, the real one could not be confined.
absl::StatusOr<Process> ParseHere(const std::string& /*name*/, const std::vector<int>& fds) {
  ASSIGN_OR_RETURN(const policy::Policy parsed,
                   policy::LoadPolicy(Scratch() + "/policy.toml", {.owner = geteuid()}));
  RETURN_IF_ERROR(
      policy::SendValues(fds[0], policy::ParserAsks::kDone, std::string(), uint32_t{0}));
  RETURN_IF_ERROR(policy::SendValues(fds[0], std::vector<policy::Problem>(), parsed));
  return Process();
}

broker::Broker& TheBroker() {
  static broker::Broker* const made = [] {
    umask(077);
    StartLogging(Level::kError);
    const Places places = {Scratch() + "/policy.toml", Scratch() + "/socket", Scratch() + "/state"};
    std::ofstream(places.policy) << "version = 1\n[profiles.p]\ncommands = []\n"
                                    "ssh_agent.mode = 'forward'\nnetwork.mode = 'proxy'\n";
    auto* broker = new broker::Broker(broker::GatherConfig(places, false).value(), places.policy,
                                      {.is_private = true}, ParseHere, [](bool) {});
    REQUIRE(broker->policies.Load().ok());
    return broker;
  }();
  return *made;
}

void Say(int socket, absl::string_view frames) {
  REQUIRE(WriteAll(socket, frames).ok());
  shutdown(socket, SHUT_WR);
}

void CheckRpcFrames(absl::string_view frames) {
  broker::Broker& broker = TheBroker();
  Sockets sockets;
  Say(sockets.ours.get(), frames);
  const broker::Peer peer = {{.uid = geteuid(), .gid = getegid()}};
  broker::Requester requester(peer.caller, broker.sessions.descriptors);
  broker::RpcLink link({Process(), std::move(sockets.theirs)}, requester, broker.spawner,
                       broker.queries);
  // Frames that name no connection are made as this one's peer.
  Sockets connection;
  link.Serve(std::move(connection.theirs), peer);
  std::vector<UniqueFd> handed;
  REQUIRE(ReceiveMessage<rpc::ToHelper>(sockets.ours.get(), 1 << 20, &handed).ok());
  REQUIRE(link.Start().ok());
  // Nothing starts, so each frame back ends a call.
  for (std::vector<UniqueFd> fds;;) {
    const auto reply = ReceiveMessage<rpc::ToHelper>(sockets.ours.get(), 1 << 20, &fds);
    if (!reply.ok()) break;
    REQUIRE(reply->call() != 0 && reply->has_finish() && fds.empty());
    REQUIRE(reply->has_reply() ? reply->finish().code() == 0 : true);
    REQUIRE((reply->finish().code() == 0) == reply->finish().reason().empty());
  }
  REQUIRE(broker.registry.List().empty());
}

void CheckGateFrames(absl::string_view frames, bool proxy) {
  broker::Broker& broker = TheBroker();
  std::vector<UniqueFd> helpers_ends;
  const auto start = [&](const std::string&, const std::vector<int>& fds) {
    for (const int fd : fds) helpers_ends.emplace_back(dup(fd));
    Say(fds[proxy ? 0 : 1], frames);
    return Process();
  };
  const broker::GateSetup setup = {broker.config, broker.audit, broker.approvals, start};
  const auto plan = std::make_shared<policy::SpawnPlan>();
  plan->access = policy::Authorize(broker.policies.Current()->policy(), {.uid = geteuid()}, "p",
                                   broker.config, LookUpAccount)
                     .value();
  // A file that is missing, so that a refresh fails in words of the broker's.
  plan->access.profile.secrets["T"] = {.file = Scratch() + "/missing", .hosts = {{"h.test"}}};
  plan->access.profile.secrets["T"].ask = {"* h.test/**"};
  policy::Environment environment;
  environment.variables["T"] = Secret(kCanary);
  environment.secret_names = {"T"};
  int denials = 0;
  const auto deny = [&denials](const v1::Denied& denied, const audit::AuditLog::Details& details) {
    ++denials;
    std::string shown = denied.reason() + denied.message();
    for (const auto& [name, value] : details) shown += " " + value;
    REQUIRE(shown == Printable(shown) && shown.find(kCanary) == std::string::npos);
  };
  const broker::GateContext context = {
      .setup = setup,
      .record = {.id = "0", .plan = plan, .policy = broker.policies.Current()->version()},
      .rules = plan,
      .version = broker.policies.Current(),
      .protected_paths = broker.policies.Current()->planner().ProtectedPaths(plan->access).value(),
      .secrets = std::make_shared<broker::Redactor>(environment, nullptr),
      .deny = deny,
      .tell = [](const v1::SpawnEvent&) {}};

  // A worker's first connection starts the helper.
  const std::string path = Scratch() + "/listener";
  unlink(path.c_str());
  UniqueFd listener = ListenUnix(path).value();
  const UniqueFd worker = ConnectUnix(path).value();
  broker::Network network(plan);
  const std::unique_ptr<broker::Gate> gate =
      proxy ? MakeNetworkGate(context, network,
                              [&](const std::string&) { return std::move(listener); })
                  .value()
            : std::make_unique<broker::AgentGate>(context, std::move(listener));
  for (std::vector<pollfd> fds = gate->Wanted(); poll(fds.data(), fds.size(), 0) > 0;
       fds = gate->Wanted()) {
    gate->Work(fds);
  }
  // Whatever the proxy says, an approver is shown no control character and no secret.
  v1::ListResponse list;
  broker.approvals.List({.uid = geteuid()}, list);
  for (const v1::Approval& one : list.approvals()) {
    std::string shown = one.host() + " " + one.method() + " " + one.path();
    for (const v1::Approval::Ref& ref : one.refs()) shown += " " + ref.name() + " " + ref.new_id();
    REQUIRE(shown == Printable(shown) && shown.find(kCanary) == std::string::npos);
  }
  broker.approvals.EndSandbox("0");
  // At the least, the helper's end is reported.
  REQUIRE(denials > 0 || frames.size() > 1024);
}

// Whatever it asks for, no mount leaves the workspace or undoes one of the plan's.
void CheckGuardFrame(absl::string_view frame) {
  using Kind = policy::Mount::Kind;
  git::Update update;
  if (!update.ParseFromArray(frame.data(), static_cast<int>(frame.size()))) return;
  git::Settings settings;
  settings.add_trees()->set_path("/w");
  broker::GuardHelper helper(settings, TheBroker().config, *TheBroker().local);
  const absl::StatusOr<broker::SharedCovers> covers = helper.Adopt(update);
  if (!covers.ok()) return;
  policy::SpawnPlan plan;
  plan.mounts = {{.kind = Kind::kBind, .target = "/w", .source = "/w", .writable = true},
                 {.kind = Kind::kReadOnly, .target = "/w/r"}};
  broker::AddGuardCovers(*covers, plan);
  for (const policy::Mount& cover : std::span(plan.mounts).subspan(2)) {
    REQUIRE(cover.kind >= Kind::kPin && cover.target.starts_with("/w/"));
    REQUIRE(cover.target == NormalizePath(cover.target) &&
            IsWithin(NormalizePath(cover.source), kGitView));
    REQUIRE(cover.kind == Kind::kHide || !IsWithin(cover.target, "/w/r"));
  }
}

void CheckFrames(absl::string_view input) {
  if (input.empty()) return;
  if (input[0] == 'g') return CheckGuardFrame(input.substr(1));
  const int helper = static_cast<unsigned char>(input[0]) % 3;
  input.remove_prefix(1);
  helper == 0 ? CheckRpcFrames(input) : CheckGateFrames(input, /*proxy=*/helper == 2);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::CheckFrames)
