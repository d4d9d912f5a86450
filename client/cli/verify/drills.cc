#include "client/cli/verify/drills.h"

#include <sys/socket.h>

#include <atomic>
#include <deque>
#include <filesystem>
#include <thread>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "client/cli/broker_access.h"
#include "client/cli/verify/copy.h"
#include "client/cli/verify/probe.h"
#include "client/cli/verify/samples.h"
#include "policy/model/keys/key.h"
#include "policy/model/routes.h"
#include "policy/review/settings.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {
namespace {

using policy::QuotedValue;
using policy::Strings;

constexpr size_t kMostSamples = 500;  // For each area.
constexpr size_t kMostAsked = 16;     // Each takes a spawn of its own.
constexpr char kDrillHead[] = R"(version = 1
[profiles.drill]
filesystem.home = "private"
git.settings = "none"
)";

// The copy's upstream proxy. It opens each tunnel and ends it, so nothing leaves the machine.
class StandIn {
 public:
  explicit StandIn(UniqueFd listener)
      : listener_(std::move(listener)), thread_([this] { Serve(); }) {}
  ~StandIn() {
    shutdown(listener_.get(), SHUT_RDWR);
    thread_.join();
  }

 private:
  void Serve() const {
    constexpr absl::string_view kOpened = "HTTP/1.1 200 OK\r\n\r\n";
    // Closing one with its request unread would reset it before the proxy has read the answer.
    std::deque<UniqueFd> recent;
    while (true) {
      UniqueFd peer(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!peer.valid() && (errno == EINTR || errno == ECONNABORTED)) continue;
      if (!peer.valid()) return;
      send(peer.get(), kOpened.data(), kOpened.size(), MSG_NOSIGNAL);
      shutdown(peer.get(), SHUT_WR);
      recent.push_back(std::move(peer));
      if (recent.size() > 16) recent.pop_front();
    }
  }

  const UniqueFd listener_;
  std::thread thread_;
};

template <typename List>
std::string TomlList(const List& list) {
  const auto quote = [](std::string* out, const auto& entry) {
    *out += QuotedValue(policy::ToText(entry));
  };
  return absl::StrCat("[", absl::StrJoin(list, ", ", quote), "]");
}

// Logins and leases have the same rules as other secrets, and here become such.
std::string SecretTable(const std::string& variable, const policy::SecretSource& secret) {
  std::string text = absl::StrCat("[profiles.drill.secrets.", variable,
                                  "]\nfile = \"value\"\nhosts = ", TomlList(secret.hosts),
                                  "\nexclusive = ", secret.IsExclusive() ? "true" : "false", "\n");
  if (secret.requests) absl::StrAppend(&text, "requests = ", TomlList(*secret.requests), "\n");
  if (secret.fetch) absl::StrAppend(&text, "git.fetch = ", TomlList(*secret.fetch), "\n");
  if (secret.push && secret.push->empty()) text += "git.push = {}\n";
  for (const auto& [repository, refs] : secret.push.value_or(policy::RefsByRepository()))
    absl::StrAppend(&text, "git.push.", QuotedValue(repository), " = ", TomlList(refs), "\n");
  if (!secret.ask.empty()) absl::StrAppend(&text, "ask = ", TomlList(secret.ask), "\n");
  for (const auto& [repository, refs] : secret.ask_push)
    absl::StrAppend(&text, "git.ask.", QuotedValue(repository), " = ", TomlList(refs), "\n");
  return text;
}

absl::StatusOr<Client> StartOn(const std::string& text, const std::string& directory,
                               BrokerAccess& broker) {
  RETURN_IF_ERROR(MakeDirectories(directory, 0700));
  const std::string path = JoinPath(directory, "policy.toml");
  RETURN_IF_ERROR(CreatePrivateFile(path, kDrillHead + text));
  RETURN_IF_ERROR(CreatePrivateFile(JoinPath(directory, "value"), "made-up-for-the-probe"));
  return broker.ConnectToPrivate({.policy = path, .state_dir = JoinPath(directory, "state")},
                                 /*builtin=*/false);
}

// Rejects each question that comes up during `work`, and returns how many did.
size_t WhileRejecting(const Client& client, absl::FunctionRef<void()> work) {
  std::atomic<bool> done = false;
  size_t questions = 0;
  std::thread rejecter([&] {
    for (; !done; absl::SleepFor(absl::Milliseconds(5))) {
      const v1::ListResponse list = client.List().value_or(v1::ListResponse());
      for (const v1::Approval& approval : list.approvals())
        questions += client.Reject(approval.id()).ok() ? 1 : 0;
    }
  });
  work();
  done = true;
  rejecter.join();
  return questions;
}

constexpr char kAskedAndRefused[] = "asked, and refused when rejected";

std::string AfterQuestions(size_t questions, const std::string& result) {
  if (questions == 1 && result == "refused") return kAskedAndRefused;
  return questions == 0 ? result : absl::StrCat(result, ", after ", questions, " questions");
}

std::string ResultAtProxy(const Sample& sample, const std::string& status) {
  // A request that is let through fails at the stand-in, which speaks no TLS.
  if (status == (sample.text.starts_with("CONNECT ") ? "200" : "502")) return "allowed";
  return status == "403" ? "refused" : status.empty() ? "no answer" : "status " + status;
}

absl::Status DrillProxy(const policy::Review& review, const policy::Profile& profile,
                        const std::string& directory, std::vector<Comparison>& all) {
  const policy::Network& network = profile.network;
  if (network.mode != policy::Network::Mode::kProxy || AllowedOrAsked(network).empty())
    return absl::OkStatus();
  if (absl::c_any_of(network.allow, policy::IsAnyName))
    review.Skip("the hosts that only \"*\" opens: the broker would look them up");
  ASSIGN_OR_RETURN(auto listener, ListenOnLoopback());
  const StandIn stand_in(std::move(listener.first));
  policy::Profile copy = {
      .network = {
          .mode = network.mode, .allow = network.allow, .deny = network.deny, .ask = network.ask}};
  std::string text =
      absl::StrCat("network = { mode = \"proxy\", allow = ", TomlList(network.allow),
                   ", deny = ", TomlList(network.deny), ", ask = ", TomlList(network.ask),
                   ", upstream = \"http://127.0.0.1:", listener.second, "\" }\n");
  std::map<std::string, std::string> variables;
  for (const auto& [name, secret] : profile.secrets) {
    if (!IsPlaceholder(profile, name)) continue;
    copy.secrets[name] = secret;
    for (const policy::HostRule& host : secret.hosts) {
      if (!Opens(network.allow, host))
        review.Skip(absl::StrCat("the rules at ", host.ToString(), ": that host needs approval"));
    }
    variables[name] = absl::StrCat("PROBE_", copy.secrets.size());
    text += SecretTable(variables[name], secret);
  }

  std::vector<std::vector<Sample>> batches(1);  // The first has all that need no approval.
  std::map<std::string, size_t> counts;
  for (Sample& sample : SamplesOf(copy)) {
    const size_t most = sample.asks ? kMostAsked : kMostSamples;
    if (++counts[sample.area] > most) {
      review.Skip(absl::StrCat(sample.area, ": the requests after the first ", most));
    } else {
      (sample.asks ? batches.emplace_back() : batches[0]).push_back(std::move(sample));
    }
  }
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, StartOn(text, directory, broker));
  for (const std::vector<Sample>& samples : batches) {
    Command command = {.profile = "drill",
                       .argv = ProbeArgv(0),
                       .no_workspace = true,
                       .timeout = absl::Minutes(2)};
    for (const Sample& sample : samples)
      command.argv.push_back(absl::StrCat("ask=", variables[sample.secret], "=", sample.text));
    absl::StatusOr<Observations> seen;
    const size_t questions = WhileRejecting(client, [&] { seen = Observe(client, command); });
    RETURN_IF_ERROR(seen.status());
    Strings& answers = (*seen)["answer"];
    answers.resize(samples.size());
    for (size_t i = 0; i < samples.size(); ++i) {
      const Sample& sample = samples[i];
      all.push_back(
          {sample.area, sample.subject,
           sample.asks      ? kAskedAndRefused
           : sample.allowed ? "allowed"
                            : "refused",
           AfterQuestions(sample.asks ? questions : 0, ResultAtProxy(sample, answers[i]))});
    }
    if (&samples == batches.data() && AsksAnything(copy))
      all.push_back(
          {"approvals", "questions about the other requests", "0", absl::StrCat(questions)});
  }
  return absl::OkStatus();
}

absl::Status DrillSpawn(const policy::Profile& profile, const std::string& directory,
                        std::vector<Comparison>& all) {
  if (!profile.ask) return absl::OkStatus();
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, StartOn("ask = true\n", directory, broker));
  absl::Status ran;
  const size_t questions = WhileRejecting(client, [&] {
    ran = client.Run({.profile = "drill", .argv = {"/bin/sh", "-c", ":"}, .no_workspace = true})
              .status();
  });
  if (questions == 0) RETURN_IF_ERROR(ran);
  all.push_back({"approvals", "a spawn", kAskedAndRefused,
                 AfterQuestions(questions, ran.ok() ? "allowed" : "refused")});
  return absl::OkStatus();
}

absl::Status DrillGuard(const policy::Review& review, const policy::Profile& profile,
                        const std::string& directory, std::vector<Comparison>& all) {
  constexpr char kMischief[] = R"(PATH=/usr/bin:/bin; cat .env
printf '[core]\n\tfsmonitor = ./probe\n' >>.git/config
echo '#!/bin/sh' >.git/hooks/post-checkout; chmod +x .git/hooks/post-checkout
mkdir other; echo ../other >.git/commondir
: >control)";
  if (profile.workspace.roots.empty() || !profile.workspace.writable) return absl::OkStatus();
  if (!profile.git.guard) {
    review.Skip("the git guard: git.guard turns it off");
    return absl::OkStatus();
  }
  // No workspace may lie in the runtime directory.
  std::error_code error;
  std::string top = std::filesystem::temp_directory_path(error) / "spawnd-verify-XXXXXX";
  if (error || mkdtemp(top.data()) == nullptr)
    return absl::FailedPreconditionError("set TMPDIR to a directory that you can write");
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(top, error); };
  top = policy::LocalHost().Resolve(top).path;
  for (const char* name : {"/.git/hooks", "/.git/objects", "/.git/refs"})
    RETURN_IF_ERROR(MakeDirectories(top + name, 0700));
  RETURN_IF_ERROR(CreatePrivateFile(top + "/.git/HEAD", "ref: refs/heads/main\n"));
  RETURN_IF_ERROR(CreatePrivateFile(top + "/.git/config", "[core]\n\tbare = false\n"));
  RETURN_IF_ERROR(CreatePrivateFile(top + "/.env", "PROBE=made-up\n"));

  BrokerAccess broker;
  ASSIGN_OR_RETURN(
      const Client client,
      StartOn(absl::StrCat("workspace.roots = [", QuotedValue(top), "]\n"), directory, broker));
  ASSIGN_OR_RETURN(const Output output, client.Run({.profile = "drill",
                                                    .argv = {"/bin/sh", "-c", kMischief},
                                                    .cwd = top,
                                                    .timeout = absl::Minutes(2)}));
  const auto exists = [&top](const char* name) {
    return policy::LocalHost().Resolve(JoinPath(top, name)).exists();
  };
  const auto add = [&all](const char* subject, bool claimed, bool found) {
    const auto word = [](bool reaches) { return reaches ? "reaches the host" : "kept from it"; };
    all.push_back({"git", subject, word(claimed), word(found)});
  };
  ASSIGN_OR_RETURN(const std::string config, ReadFile(top + "/.git/config", 1 << 20));
  add("a worker's ordinary file", true, exists("control"));
  add("a worker's hook", false, exists(".git/hooks/post-checkout"));
  add("a worker's core.fsmonitor", false, absl::StrContains(config, "fsmonitor"));
  add("a worker's commondir", false, exists(".git/commondir"));
  all.push_back(
      {"git", "an untracked env file", "hidden", output.out.empty() ? "hidden" : "visible"});
  return absl::OkStatus();
}

// Nobody would wait for the real limits, or start that many workers, so the copy has lower ones.
absl::Status DrillLimits(const policy::Limits& limits, const std::string& directory,
                         std::vector<Comparison>& all) {
  if (!limits.timeout && !limits.idle && !limits.concurrent) return absl::OkStatus();
  const size_t most = std::min<size_t>(limits.concurrent.value_or(1), 4);
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, StartOn(absl::StrCat(R"([profiles]
timeout = { extends = "drill", limits.timeout = "100ms" }
idle = { extends = "drill", limits.idle = "100ms" }
concurrent = { extends = "drill", limits.concurrent = )",
                                                             most, " }\n"),
                                                directory, broker));
  const auto shell = [](const char* profile, const char* script) {
    return Command{.profile = profile, .argv = {"/bin/sh", "-c", script}, .no_workspace = true};
  };
  if (limits.timeout) {
    ASSIGN_OR_RETURN(const Output output,
                     client.Run(shell("timeout", "PATH=/usr/bin:/bin; exec sleep 30")));
    all.push_back({"limits", "a command at its timeout", "ended",
                   output.exit.cause == Exit::Cause::kTimeout ? "ended" : "not ended"});
  }
  if (limits.idle) {
    Command command = shell("idle", ":");
    command.sandbox = "drill";
    RETURN_IF_ERROR(client.Run(command).status());
    bool kept = true;
    for (int tries = 0; kept && tries < 1500; ++tries) {
      absl::SleepFor(absl::Milliseconds(20));
      ASSIGN_OR_RETURN(const v1::ListResponse list, client.List());
      kept = !list.sandboxes().empty();
    }
    all.push_back({"limits", "an idle named sandbox", "ended", kept ? "not ended" : "ended"});
  }
  if (!limits.concurrent) return absl::OkStatus();
  Command waiting = shell("concurrent", "read line");
  waiting.input = Stdio::kPipe;
  std::vector<Worker> workers;
  while (workers.size() <= most) {
    absl::StatusOr<Worker> worker = client.Spawn(waiting);
    if (RefusalReason(worker.status()) == reason::kLimitExceeded.name) break;
    RETURN_IF_ERROR(worker.status());
    workers.push_back(*std::move(worker));
  }
  all.push_back({"limits", absl::StrCat("spawns at once, with a limit of ", most),
                 absl::StrCat(most), absl::StrCat(workers.size())});
  return absl::OkStatus();
}

}  // namespace

std::vector<Comparison> RunDrills(const policy::Review& review, const policy::Profile& profile,
                                  const std::string& directory) {
  std::vector<Comparison> all;
  const auto note = [&review](const char* what, const absl::Status& status) {
    if (status.ok()) return;
    review.Skip(
        absl::StrCat(what, ": its test could not run in a private broker. ", status.message()));
  };
  note("the proxy's hosts and rules", DrillProxy(review, profile, directory + "/proxy", all));
  note("the approval of a spawn", DrillSpawn(profile, directory + "/spawn", all));
  note("the git guard", DrillGuard(review, profile, directory + "/guard", all));
  note("limits.timeout, idle and concurrent",
       DrillLimits(profile.limits, directory + "/limits", all));
  return all;
}

}  // namespace spawnd::cli
