// usage: soak_driver SOCKET DIRECTORY SPAWNS PROFILE...
//
// Makes a random mix of requests from several threads, while it rotates the secrets in DIRECTORY
// and reloads the policy, and stops at the first wrong answer. It prints a line for each step: its
// kind and, for a spawn, the id and the end that the audit log must show. test_soak.py has the
// policy, in which a word in a profile's name says what the profile has.

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <deque>
#include <fstream>
#include <iostream>
#include <mutex>
#include <random>
#include <span>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/ipc/socket.h"
#include "base/status.h"
#include "spawnd/client.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd {
namespace {

constexpr int kCallers = 4;
constexpr int kLongestRun = 30;
constexpr int kMaxTriesWhileBusy = 500;
constexpr int kMaxOutput = 200'000;  // More than a pipe holds.

// Every worker starts with this line, which runs nothing but the shell's builtins.
constexpr char kReport[] = R"(
    note=; [ ! -e ~/note ] || read -r note < ~/note; hidden=; read -r hidden < .env
    echo "$SPAWND_PROFILE,$hidden,$OFFERED,$GENERATION,$TOKEN,$SECRET,$note"
)";
constexpr char kEcho[] = R"(
    while read -r line; do echo "out $line"; echo "err $line" >&2; done; printf "%0$1d" 0
)";
constexpr char kAskProxy[] = R"(
    exec 3<> "/dev/tcp/127.0.0.1/${https_proxy##*:}"
    printf 'CONNECT denied.invalid:443 HTTP/1.1\r\n\r\n' >&3; read -r _ code _ <&3; echo $code
)";

template <typename... Parts>
absl::Status Expect(bool holds, const Parts&... otherwise) {
  return holds ? absl::OkStatus() : absl::DataLossError(absl::StrCat(otherwise...));
}

absl::Status ExpectText(absl::string_view what, absl::string_view got, absl::string_view wanted) {
  return Expect(got == wanted, "wrong ", what, ": ", got.size(), " bytes \"", got.substr(0, 200),
                "\" for ", wanted.size(), " bytes \"", wanted.substr(0, 200), "\"");
}

// In the audit log's words.
std::string Describe(const Exit& exit) {
  const std::string cause = exit.cause == Exit::Cause::kFinished  ? "finished"
                            : exit.cause == Exit::Cause::kTimeout ? "timeout"
                                                                  : "unexpected";
  if (exit.exit_code) return absl::StrCat(cause, " exit_code ", *exit.exit_code);
  return absl::StrCat(cause, " signal ", exit.signal.value_or(0));
}

// A file that holds one version of a value after another.
class Source {
 public:
  Source(std::string path, std::string form) : path_(std::move(path)), form_(std::move(form)) {}

  // Writes the next version, by renaming. It is not yet promised to anyone.
  absl::Status Rotate() {
    const std::string draft = path_ + ".new";
    std::string text = form_;
    text.replace(text.find('%'), 1, absl::StrFormat("%s%08d", prefix_, ++newest_));
    std::ofstream(draft) << text << "\n";
    return Check(rename(draft.c_str(), path_.c_str()), "cannot replace ", path_);
  }

  void Promise() { promised_ = newest_.load(); }
  int promised() const { return promised_; }

  // `oldest` is what promised() gave before the request began.
  absl::Status Judge(absl::string_view value, int oldest) const {
    int version = 0;
    const bool own = absl::ConsumePrefix(&value, prefix_) && absl::SimpleAtoi(value, &version);
    RETURN_IF_ERROR(Expect(own && version <= newest_, "a value that is not from ", path_));
    return Expect(version >= oldest, "a stale value from ", path_, ": ", version, " for ", oldest);
  }

 private:
  const std::string path_;
  const std::string form_;
  // With a version after it, a secret has the form that the harness looks for in logs.
  const std::string prefix_ =
      absl::StrFormat("%s-%024x", absl::EndsWith(path_, ".toml") ? "policy" : "canary",
                      std::mt19937_64(std::random_device()())());
  std::atomic<int> newest_ = 0;
  std::atomic<int> promised_ = 0;
};

struct Profile {
  Profile(const std::string& directory, const char* called)
      : name(called),
        token(absl::StrCat(directory, "/", name, ".env"), "TOKEN=%"),
        secret(absl::StrCat(directory, "/", name, ".secret"), "%"),
        note(absl::StrCat(directory, "/", name, ".note"), "%") {}

  bool has(absl::string_view word) const { return absl::StrContains(name, word); }

  const std::string name;
  Source token;
  Source secret;
  Source note;
};

// What the callers share.
class World {
 public:
  World(std::string path, const std::string& directory, std::span<char*> names)
      : socket(std::move(path)),
        generation(directory + "/generation.toml",
                   "[profiles.base]\nextends = 'plain'\nenv.set.GENERATION = '%'") {
    for (const char* name : names) profiles.emplace_back(directory, name);
  }

  absl::Status Rotate(Profile& profile) {
    const std::lock_guard lock(mutex_);
    for (Source* source : {&profile.token, &profile.secret, &profile.note}) {
      RETURN_IF_ERROR(source->Rotate());
      if (source != &profile.secret || !profile.has("cached")) source->Promise();
    }
    return absl::OkStatus();
  }

  absl::Status Reload(const Client& client) {
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(generation.Rotate());
    RETURN_IF_ERROR(client.Reload().status());
    generation.Promise();
    // A reload drops cached secrets.
    for (Profile& profile : profiles) profile.secret.Promise();
    return absl::OkStatus();
  }

  const std::string socket;
  Source generation;
  std::deque<Profile> profiles;
  std::atomic<int> spawns_left = 0;

 private:
  std::mutex mutex_;
};

class Caller {
 public:
  Caller(World& world, Client client, int number)
      : world_(world), client_(std::move(client)), name_(absl::StrCat("caller", number)) {}

  // Stays with each profile for a while, as an agent does, so that sandboxes get prepared.
  absl::Status Run() {
    while (world_.spawns_left > 0) {
      profile_ = &world_.profiles[Below(world_.profiles.size())];
      for (int left = Below(kLongestRun); left >= 0 && world_.spawns_left > 0; --left) {
        RETURN_IF_ERROR(Step());
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Kind {
    const char* name;
    int weight;
    absl::Status (Caller::*step)();
  };

  absl::Status Step() {
    static constexpr Kind kKinds[] = {
        {"exit", 520, &Caller::Exits},         {"own-signal", 80, &Caller::KillsItself},
        {"signal", 60, &Caller::IsSignalled},  {"timeout", 60, &Caller::TimesOut},
        {"cancel", 80, &Caller::IsCancelled},  {"gate", 60, &Caller::UsesItsGate},
        {"hang-up", 30, &Caller::HangUp},      {"refusal", 25, &Caller::BeRefused},
        {"reconnect", 20, &Caller::Reconnect}, {"rotation", 59, &Caller::Rotate},
        {"reload", 6, &Caller::Reload}};
    const Kind* kind = kKinds;
    for (int roll = Below(1000); roll >= kind->weight; ++kind) roll -= kind->weight;
    id_.clear();
    end_.clear();
    if (const absl::Status done = (this->*kind->step)(); !done.ok()) {
      return absl::DataLossError(
          absl::StrCat(kind->name, " in ", profile_->name, " ", id_, ": ", done.ToString()));
    }
    if (!id_.empty()) --world_.spawns_left;
    absl::PrintF("%s\n", absl::StrCat(kind->name, " ", id_, " ", end_));
    return absl::OkStatus();
  }

  absl::Status Exits() {
    const int code = Below(256);
    return Converse(absl::StrCat("exit ", code), absl::StrCat("finished exit_code ", code));
  }

  absl::Status KillsItself() {
    const int signal = AnySignal();
    return Converse(absl::StrCat("kill -", signal, " $$"),
                    absl::StrCat("finished signal ", signal));
  }

  absl::Status IsSignalled() {
    ASSIGN_OR_RETURN(Worker worker, Spawn(Request("read -r _")));
    // The report is one write.
    pollfd report = {.fd = worker.stdout_fd().get(), .events = POLLIN};
    RETURN_IF_ERROR(Check(TEMP_FAILURE_RETRY(poll(&report, 1, -1)), "poll"));
    const int signal = AnySignal();
    RETURN_IF_ERROR(worker.Signal(signal, /*process_group=*/Below(2) == 0));
    return Finish(worker, "", "", absl::StrCat("finished signal ", signal));
  }

  absl::Status TimesOut() {
    Command command = Request("read -r _");
    command.timeout = absl::Microseconds(1000 + Below(20'000));
    ASSIGN_OR_RETURN(Worker worker, Spawn(command));
    ASSIGN_OR_RETURN(const std::string out, ReadAll(worker.stdout_fd().get(), kMaxOutput));
    if (!out.empty()) RETURN_IF_ERROR(CheckOutput(out, ""));
    ASSIGN_OR_RETURN(const Exit exit, worker.Wait());
    end_ = Describe(exit);
    return Expect(end_.starts_with("timeout signal"), "wrong status: ", end_);
  }

  absl::Status IsCancelled() {
    UniqueFd input;  // Kept open, so that nothing else can end the worker.
    UniqueFd output;
    {
      ASSIGN_OR_RETURN(Worker worker, Spawn(Request("read -r _")));
      input = std::move(worker.stdin_fd());
      output = std::move(worker.stdout_fd());
      usleep(Below(3000));
    }
    end_ = "cancelled";
    ASSIGN_OR_RETURN(const std::string out, ReadAll(output.get(), kMaxOutput));
    return out.empty() ? absl::OkStatus() : CheckOutput(out, "");
  }

  // A gate starts only when it is first used.
  absl::Status UsesItsGate() {
    const bool agent = profile_->has("agent");
    if (!agent && !profile_->has("proxy")) return Exits();
    Command command = Request(agent ? "set -- $(ssh-add -l); echo $# $3" : kAskProxy);
    command.argv[0] = "bash";
    ASSIGN_OR_RETURN(Worker worker, Spawn(command));
    return Finish(worker, agent ? "4 granted\n" : "403\n", "", "finished exit_code 0");
  }

  // Cuts a connection at any moment of a request, even before the worker has started.
  absl::Status HangUp() {
    ASSIGN_OR_RETURN(UniqueFd calls, ConnectUnix(world_.socket));
    ASSIGN_OR_RETURN(UniqueFd descriptors, ConnectUnix(world_.socket));
    const UniqueFd victim(dup(Below(4) == 0 ? descriptors.get() : calls.get()));
    ASSIGN_OR_RETURN(const Client client,
                     Client::FromSockets(std::move(calls), std::move(descriptors)));
    const std::jthread cutter([&victim, delay = Below(1 << Below(16))] {
      usleep(delay);
      shutdown(victim.get(), SHUT_RDWR);
    });
    const absl::StatusOr<Output> output = client.Run(Request(""));
    return output.ok() ? CheckOutput(output->out, "") : absl::OkStatus();
  }

  absl::Status BeRefused() {
    Command command = Request("");
    const char* reason = "COMMAND_NOT_FOUND";
    if (const int way = Below(3); way == 0) {
      command.profile = "absent";
      reason = "UNKNOWN_PROFILE";
    } else if (way == 1) {
      command.env["TOKEN"] = "the caller's";
      reason = "VARIABLE_NOT_ALLOWED";
    } else {
      command.argv = {"absent"};
    }
    return ExpectText("reason", RefusalReason(SpawnWhenFree(command).status()), reason);
  }

  absl::Status Reconnect() {
    ASSIGN_OR_RETURN(client_, Client::Connect(world_.socket));
    return absl::OkStatus();
  }

  absl::Status Rotate() { return world_.Rotate(*profile_); }
  absl::Status Reload() { return world_.Reload(client_); }

  // Has a worker echo its input to both outputs, and then run `last`.
  absl::Status Converse(const std::string& last, const std::string& end) {
    std::string in;
    std::string out;
    std::string err;
    for (int lines = Below(4); lines > 0; --lines) {
      const std::string line = absl::StrCat(random_(), "\n");
      in += line;
      out += "out " + line;
      err += "err " + line;
    }
    const int zeros = 1 + Below(Below(20) == 0 ? kMaxOutput : 100);
    Command command = Request(kEcho + last);
    command.argv.insert(command.argv.end(), {"sh", absl::StrCat(zeros)});
    ASSIGN_OR_RETURN(Worker worker, Spawn(command));
    RETURN_IF_ERROR(WriteAll(worker.stdin_fd().get(), in));
    worker.stdin_fd().Reset();
    return Finish(worker, out + std::string(zeros, '0'), err, end);
  }

  // Notes the versions in force, which CheckOutput holds the worker to.
  Command Request(const std::string& script) {
    oldest_ = {world_.generation.promised(), profile_->token.promised(),
               profile_->secret.promised(), profile_->note.promised()};
    offered_ = absl::StrCat(Below(1'000'000));
    return {.profile = profile_->name,
            .argv = {"sh", "-c", kReport + script},
            .env = {{"OFFERED", offered_}},
            .input = Stdio::kPipe,
            .sandbox = !profile_->has("named") ? "" : (Below(2) == 0 ? name_ : "shared")};
  }

  // A new note needs a new sandbox, which is refused until the old one's commands have ended: those
  // of other callers, and any that this one has just cancelled.
  absl::StatusOr<Worker> SpawnWhenFree(const Command& command) {
    const bool may_be_busy = !command.sandbox.empty() && profile_->has("note");
    for (int tries = 1;; ++tries) {
      absl::StatusOr<Worker> worker = client_.Spawn(command);
      const bool busy = may_be_busy && RefusalReason(worker.status()) == "SANDBOX_BUSY";
      if (!busy || tries == kMaxTriesWhileBusy) return worker;
      usleep(20'000);
    }
  }

  absl::StatusOr<Worker> Spawn(const Command& command) {
    absl::StatusOr<Worker> worker = SpawnWhenFree(command);
    if (worker.ok()) id_ = worker->id();
    return worker;
  }

  absl::Status Finish(Worker& worker, const std::string& out, const std::string& err,
                      const std::string& end) {
    ASSIGN_OR_RETURN(const std::string got_out,
                     ReadAll(worker.stdout_fd().get(), 2UL * kMaxOutput));
    ASSIGN_OR_RETURN(const std::string got_err, ReadAll(worker.stderr_fd().get(), kMaxOutput));
    ASSIGN_OR_RETURN(const Exit exit, worker.Wait());
    end_ = Describe(exit);
    RETURN_IF_ERROR(ExpectText("error output", got_err, err));
    RETURN_IF_ERROR(ExpectText("status", end_, end));
    return CheckOutput(got_out, out);
  }

  // The output must be the report, and then `rest`.
  absl::Status CheckOutput(absl::string_view output, absl::string_view rest) const {
    const size_t newline = output.find('\n');
    const std::vector<absl::string_view> fields = absl::StrSplit(output.substr(0, newline), ',');
    RETURN_IF_ERROR(Expect(newline != output.npos && fields.size() == 7, "no report: ", output));
    RETURN_IF_ERROR(ExpectText("profile", fields[0], profile_->name));
    RETURN_IF_ERROR(ExpectText(".env", fields[1], profile_->has("hide") ? "" : "visible"));
    RETURN_IF_ERROR(ExpectText("offered variable", fields[2], offered_));
    RETURN_IF_ERROR(world_.generation.Judge(fields[3], oldest_[0]));
    RETURN_IF_ERROR(profile_->token.Judge(fields[4], oldest_[1]));
    RETURN_IF_ERROR(profile_->secret.Judge(fields[5], oldest_[2]));
    RETURN_IF_ERROR(profile_->has("note") ? profile_->note.Judge(fields[6], oldest_[3])
                                          : ExpectText("note", fields[6], ""));
    return ExpectText("output", output.substr(newline + 1), rest);
  }

  int Below(size_t bound) { return static_cast<int>(random_() % bound); }
  int AnySignal() { return std::array{SIGHUP, SIGKILL, SIGTERM, SIGUSR1}[Below(4)]; }

  World& world_;
  Client client_;
  const std::string name_;
  std::mt19937_64 random_{std::random_device()()};

  // Of the current step.
  Profile* profile_ = nullptr;
  std::array<int, 4> oldest_ = {};
  std::string offered_;
  std::string id_;
  std::string end_;
};

absl::Status Soak(std::span<char*> arguments) {
  int spawns = 0;
  if (arguments.size() < 4 || !absl::SimpleAtoi(arguments[2], &spawns)) {
    return absl::InvalidArgumentError("expected SOCKET DIRECTORY SPAWNS PROFILE...");
  }
  World world(arguments[0], arguments[1], arguments.subspan(3));
  // The callers share this one until each first reconnects.
  ASSIGN_OR_RETURN(const Client client, Client::Connect(world.socket));
  for (Profile& profile : world.profiles) RETURN_IF_ERROR(world.Rotate(profile));
  RETURN_IF_ERROR(world.Reload(client));
  world.spawns_left = spawns;

  std::array<absl::Status, kCallers> outcomes;
  std::array<std::thread, kCallers> threads;
  for (int i = 0; i < kCallers; ++i) {
    threads[i] = std::thread([&, i] {
      outcomes[i] = Caller(world, client, i).Run();
      if (!outcomes[i].ok()) world.spawns_left = 0;
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const absl::Status& outcome : outcomes) RETURN_IF_ERROR(outcome);
  return absl::OkStatus();
}

}  // namespace
}  // namespace spawnd

int main(int argc, char** argv) {
  const absl::Status status = spawnd::Soak(std::span(argv, argc).subspan(1));
  if (!status.ok()) std::cerr << "soak_driver: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
