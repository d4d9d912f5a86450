// usage: client_driver SOCKET SCENARIO. Uses the C++ client as an orchestrator would, and prints
// what it saw for pytest to judge.

#include <poll.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <iterator>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/status.h"
#include "spawnd/client.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd {
namespace {

constexpr size_t kMaxOutput = 1 << 20;

std::string Describe(const Exit& exit) {
  if (exit.exit_code) return absl::StrCat("code ", *exit.exit_code);
  return absl::StrCat("signal ", exit.signal.value_or(0));
}

// "PROFILE STDIO TOKEN" for the spawn with this index.
absl::StatusOr<std::string> ReportToken(const Client& client, int index) {
  Command command{
      .profile = std::string(1, "abc"[index % 3]),
      .argv = {"sh", "-c", "test -t 1 && s=terminal || s=pipe; echo $s ${TOKEN-unset}"}};
  if (index % 2 == 1) command.terminal = Terminal{};
  ASSIGN_OR_RETURN(const Output output, client.Run(command));
  if (!output.exit.success()) return absl::UnknownError(Describe(output.exit));
  return absl::StrCat(command.profile, " ", absl::StripAsciiWhitespace(output.out));
}

absl::Status Interleave(const Client& client) {
  constexpr int kSpawns = 1000;
  std::vector<absl::StatusOr<std::string>> lines(kSpawns);
  std::atomic<int> next = 0;
  std::vector<std::thread> threads(16);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = next++; i < kSpawns; i = next++) lines[i] = ReportToken(client, i);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const absl::StatusOr<std::string>& line : lines) {
    RETURN_IF_ERROR(line.status());
    std::cout << *line << "\n";
  }
  return absl::OkStatus();
}

// More than a pipe holds, in all three directions at once.
absl::Status LargeStreams(const Client& client) {
  ASSIGN_OR_RETURN(const Output output,
                   client.Run({.profile = "plain", .argv = {"tee", "/dev/stderr"}},
                              std::string(3'000'000, 'x')));
  std::cout << output.out.size() << " " << output.err.size() << " " << Describe(output.exit);
  return absl::OkStatus();
}

absl::Status Pipes(const Client& client) {
  ASSIGN_OR_RETURN(Worker worker, client.Spawn({.profile = "plain",
                                                .argv = {"sh", "-c", "rev >&5; exit 143"},
                                                .input = Stdio::kPipe,
                                                .extra_fds = {5}}));
  RETURN_IF_ERROR(WriteAll(worker.stdin_fd().get(), "olleh"));
  worker.stdin_fd().Reset();
  ASSIGN_OR_RETURN(const std::string reply, ReadAll(worker.extra_fds()[5].get(), kMaxOutput));
  ASSIGN_OR_RETURN(const Exit exit, worker.Wait());
  std::cout << absl::StripAsciiWhitespace(reply) << " " << Describe(exit);
  return absl::OkStatus();
}

absl::Status Signal(const Client& client) {
  ASSIGN_OR_RETURN(Worker worker, client.Spawn({.profile = "plain", .argv = {"sleep", "600"}}));
  RETURN_IF_ERROR(worker.Signal(SIGTERM));
  ASSIGN_OR_RETURN(const Exit exit, worker.Wait());
  std::cout << Describe(exit);
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> SpawnAndDrop(const Client& client) {
  ASSIGN_OR_RETURN(Worker worker, client.Spawn({.profile = "plain", .argv = {"sleep", "600"}}));
  return std::move(worker.pidfd());
}

absl::Status DropHandle(const Client& client) {
  ASSIGN_OR_RETURN(const UniqueFd pidfd, SpawnAndDrop(client));
  pollfd ended{.fd = pidfd.get(), .events = POLLIN};
  RETURN_IF_ERROR(Check(poll(&ended, 1, -1), "poll"));
  std::cout << ((ended.revents & POLLIN) != 0 ? "ended" : "running");
  return absl::OkStatus();
}

ptrdiff_t CountDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

absl::Status Descriptors(const Client& client) {
  const Command command{.profile = "plain", .argv = {"true"}, .input = Stdio::kPipe};
  RETURN_IF_ERROR(client.Run(command).status());
  const ptrdiff_t before = CountDescriptors();
  for (int i = 0; i < 20; ++i) RETURN_IF_ERROR(client.Spawn(command).status());
  std::cout << CountDescriptors() - before << " more";
  return absl::OkStatus();
}

absl::Status Refusals(const Client& client) {
  std::cout << RefusalReason(client.Spawn({.profile = "nope", .argv = {"true"}}).status()) << " "
            << RefusalReason(client.Spawn({.profile = "plain", .argv = {"nope"}}).status());
  return absl::OkStatus();
}

absl::Status Narrowed(const Client& client) {
  Command command = {.profile = "a", .argv = {"sh", "-c", "echo ${TOKEN:+token}; touch new"}};
  command.restrict = {.read_only = true, .only_secrets = std::vector<std::string>()};
  for (int i = 0; i < 2; ++i, command.restrict = {}) {
    ASSIGN_OR_RETURN(Worker worker, client.Spawn(command));
    ASSIGN_OR_RETURN(const std::string out, ReadAll(worker.stdout_fd().get(), kMaxOutput));
    ASSIGN_OR_RETURN(const Exit exit, worker.Wait());
    const Restriction given = worker.restriction();
    std::cout << given.read_only << given.only_secrets.has_value() << " "
              << absl::StripAsciiWhitespace(out) << " " << Describe(exit) << ";";
  }
  return absl::OkStatus();
}

// Gives the profile "task" its secret, and prints what each kind of handle says of the start.
absl::Status PerTask(const Client& client) {
  Command command = {.profile = "task", .argv = {"sh", "-c", "echo ${#TASK_TOKEN}"}};
  std::cout << RefusalReason(client.Run(command).status()) << " ";
  command.env = {{"TASK_TOKEN", "made-up-value"}};
  ASSIGN_OR_RETURN(const Output output, client.Run(command));
  command.detach = true;
  ASSIGN_OR_RETURN(const Worker worker, client.Spawn(command));
  ASSIGN_OR_RETURN(const Attachment attachment, client.Attach(worker.id()));
  std::cout << output.out << absl::StrJoin(output.started->managed(), ",") << "\n"
            << absl::StrJoin(worker.managed(), ",") << "\n"
            << absl::StrJoin(attachment.started().managed(), ",");
  return absl::OkStatus();
}

// Runs a command for each line of input.
absl::Status OnDemand(const Client& client) {
  for (std::string line; std::getline(std::cin, line);) {
    ASSIGN_OR_RETURN(const Output output, client.Run({.profile = "plain", .argv = {"echo", line}}));
    std::cout << output.out << std::flush;
  }
  return absl::OkStatus();
}

// Leaves behind a process that holds the streams, and then one that floods one of them.
absl::Status Background(const Client& client) {
  for (const char* script : {"sleep 600 & seq 50000; exit 3", "yes >&2 & seq 50000; exit 3"}) {
    ASSIGN_OR_RETURN(const Output output,
                     client.Run({.profile = "p", .argv = {"sh", "-c", script}, .sandbox = "box"}));
    std::cout << output.out.size() << " " << Describe(output.exit) << "\n";
  }
  return absl::OkStatus();
}

absl::Status Named(const Client& client) {
  const Command command{.profile = "p", .argv = {"sleep", "600"}, .sandbox = "box"};
  ASSIGN_OR_RETURN(Worker first, client.Spawn(command));
  ASSIGN_OR_RETURN(const Worker second, client.Spawn(command));
  const SandboxUse made = first.sandbox().value_or(SandboxUse());
  const SandboxUse found = second.sandbox().value_or(SandboxUse());
  RETURN_IF_ERROR(client.Stop("p", "box"));
  ASSIGN_OR_RETURN(const Exit exit, first.Wait());
  std::cout << std::boolalpha << made.name << " created=" << made.created << "," << found.created
            << " same=" << (made.id == found.id)
            << " stopped=" << (exit.cause == Exit::Cause::kStopped) << " "
            << RefusalReason(client.Stop("p", "box"));
  return absl::OkStatus();
}

absl::Status Notices(const Client& client) {
  const Command command{.profile = "plain", .argv = {"sh", "-c", "sleep 600 &"}};
  ASSIGN_OR_RETURN(const Output output, client.Run(command));
  for (const Notice& notice : output.notices) std::cout << "run=" << notice.reason;
  ASSIGN_OR_RETURN(Worker worker, client.Spawn(command));
  const auto print = [](const Notice& notice) { std::cout << " callback=" << notice.reason; };
  RETURN_IF_ERROR(worker.Wait(nullptr, print).status());
  for (const Notice& notice : worker.notices()) std::cout << " worker=" << notice.reason;
  return absl::OkStatus();
}

// Share, Homes and Guard, in a repository. The home of "plain" is listed after that of "a".
absl::Status Kept(const Client& client) {
  RETURN_IF_ERROR(
      client.Run({.profile = "plain", .argv = {"sh", "-c", "echo /x >.git/commondir"}}).status());
  std::cout << RefusalReason(client.Run({.profile = "a", .argv = {"true"}}).status());
  ASSIGN_OR_RETURN(const v1::ShareResponse shared, client.Share("a"));
  for (const std::string& profile : shared.profiles()) std::cout << " " << profile;

  ASSIGN_OR_RETURN(const v1::HomesResponse homes, client.Homes());
  ASSIGN_OR_RETURN(const v1::HomesResponse reset, client.ResetHome("plain"));
  ASSIGN_OR_RETURN(const v1::HomesResponse back, client.RestoreHome("plain"));
  std::cout << std::boolalpha << " homes=" << homes.homes_size()
            << " aside=" << reset.homes(1).has_set_aside_time() << ","
            << back.homes(1).has_set_aside_time();

  ASSIGN_OR_RETURN(const v1::GuardResponse listed, client.Guard());
  std::cout << " items=" << listed.items_size();
  for (const v1::GuardResponse::Item& item : listed.items()) {
    ASSIGN_OR_RETURN(const v1::GuardResponse put, client.RestoreItem(item.id()));
    std::cout << " " << std::filesystem::path(put.restored().path()).filename().string() << " "
              << RefusalReason(client.RestoreItem(item.id()).status());
  }
  return absl::OkStatus();
}

// Reads up to the end of a call, or until its output holds `until`.
absl::StatusOr<std::string> ReadEvents(Attachment& attachment, const std::string& until = "") {
  std::string text;
  while (until.empty() || !absl::StrContains(text, until)) {
    ASSIGN_OR_RETURN(const std::optional<Attachment::Event> event, attachment.Next());
    if (!event) break;
    if (const auto* chunk = std::get_if<Chunk>(&*event)) text += chunk->bytes;
    if (const auto* exit = std::get_if<Exit>(&*event)) text += Describe(*exit);
  }
  return text;
}

absl::StatusOr<std::string> DetachAndDrop(const Client& client) {
  ASSIGN_OR_RETURN(
      const Worker worker,
      client.Spawn({.profile = "plain", .argv = {"cat"}, .input = Stdio::kPipe, .detach = true}));
  return worker.id();
}

absl::Status Detached(const Client& client) {
  ASSIGN_OR_RETURN(Watcher watcher, client.Watch());
  ASSIGN_OR_RETURN(const std::string id, DetachAndDrop(client));
  ASSIGN_OR_RETURN(Attachment first, client.Attach(id));
  RETURN_IF_ERROR(first.Write("one,"));
  ASSIGN_OR_RETURN(const std::string before, ReadEvents(first, "one,"));
  ASSIGN_OR_RETURN(Attachment second, client.Attach(id, {.offset = first.offset()}));
  std::cout << before << RefusalReason(ReadEvents(first).status()) << ",";
  RETURN_IF_ERROR(second.Write("two,"));
  RETURN_IF_ERROR(second.CloseInput());
  ASSIGN_OR_RETURN(const std::string after, ReadEvents(second));
  RETURN_IF_ERROR(client.Wait(id).status());
  std::cout << after << " " << RefusalReason(client.Wait(id).status());

  for (v1::WatchEvent event; !event.has_exited();) {
    ASSIGN_OR_RETURN(event, watcher.Next());
    std::cout << (event.has_current() ? " current" : event.spawn_id() == id ? " its" : " other");
  }
  watcher.Cancel();
  std::cout << " " << absl::StatusCodeToString(watcher.Next().status().code());

  ASSIGN_OR_RETURN(Worker worker,
                   client.Spawn({.profile = "plain", .argv = {"false"}, .detach = true}));
  ASSIGN_OR_RETURN(const Exit exit, worker.Wait());
  std::cout << " " << Describe(exit);
  return absl::OkStatus();
}

// Answers its own questions, as the owner of a per-user broker may.
absl::Status Approvals(const Client& client) {
  for (const bool approves : {true, false}) {
    Command command{.profile = "deploy", .argv = {"echo", approves ? "ran" : "never"}};
    command.on_waiting = [&](const v1::Approval& asked) {
      const std::string& id = asked.id();
      const auto answer = approves ? client.Approve(id, Lasting::kOnce) : client.Reject(id);
      std::cout << answer.value_or(v1::ApproveResponse()).approval().outcome() << " ";
    };
    const absl::StatusOr<Output> output = client.Run(command);
    std::cout << (output.ok() ? output->out : RefusalReason(output.status()));
  }
  return absl::OkStatus();
}

// The broker is stopped before a line of input comes.
absl::Status Stopped(const Client& client) {
  std::cout << "ready\n" << std::flush;
  std::cin.get();
  const absl::Duration limit = absl::Milliseconds(100);
  const Command late{.profile = "plain", .argv = {"sleep", "600"}, .start_timeout = limit};
  const Command slow{.profile = "plain", .argv = {"sleep", "600"}, .timeout = limit};
  std::cout << RefusalReason(client.Spawn(late).status()) << " "
            << absl::StatusCodeToString(client.Run(slow).status().code()) << " "
            << absl::StatusCodeToString(
                   Client::Connect(client.socket_path(), limit).status().code());
  return absl::OkStatus();
}

absl::Status Drive(const std::string& socket, const std::string& name) {
  const std::map<std::string, absl::Status (*)(const Client&)> scenarios = {
      {"interleave", Interleave},
      {"large-streams", LargeStreams},
      {"pipes", Pipes},
      {"signal", Signal},
      {"drop-handle", DropHandle},
      {"descriptors", Descriptors},
      {"refusals", Refusals},
      {"narrowed", Narrowed},
      {"per-task", PerTask},
      {"on-demand", OnDemand},
      {"background", Background},
      {"named", Named},
      {"notices", Notices},
      {"detached", Detached},
      {"stopped", Stopped},
      {"approvals", Approvals},
      {"kept", Kept}};
  const auto scenario = scenarios.find(name);
  if (scenario == scenarios.end()) return absl::InvalidArgumentError("unknown scenario " + name);
  ASSIGN_OR_RETURN(const Client client, Client::Connect(socket));
  return scenario->second(client);
}

}  // namespace
}  // namespace spawnd

int main(int argc, char** argv) {
  const absl::Status status = argc == 3 ? spawnd::Drive(argv[1], argv[2])
                                        : absl::InvalidArgumentError("expected SOCKET SCENARIO");
  if (!status.ok()) std::cerr << "client_driver: " << status << "\n";
  return status.ok() ? 0 : 1;
}
