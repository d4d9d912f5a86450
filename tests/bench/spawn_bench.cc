// The benchmark's stopwatch. main.py runs it, and it can be run by hand against any broker.

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "tests/bench/row.h"

namespace spawnd::bench {
namespace {

constexpr char kUsage[] = R"(usage: spawn_bench [OPTION]... SOCKET ROUNDS ROW [";" ROW]...

Runs each row once a round, in random order, and times it from the request to the exit status.

  exec PATH ARG...                     posix_spawn
  client PROFILE COMMAND...            the C++ client
  named PROFILE COMMAND...             the same, in a named sandbox
  activate PATH ARG... , PATH ARG...   like exec for the second command, beside a fresh server,
                                       which writes to standard error once it listens

Before client or named, [socket=PATH] [dir=PATH] give the row another broker and working directory.
{} in the directory is the number of the round, from 0 and counting the warm-up.

  --pause=MS    before each row's turn; default 20
  --warm-up=N   rounds that are left out of the figures; default 6
  --callers=N   in each turn, N threads with a client each repeat the command for one slice
  --slice=MS    default 1000
  --read        measure the rate of the command's output instead
  --hold        start each row ROUNDS times, print "ready", and keep them until the input ends
  --samples     print "ROW UNIT VALUE" for each sample, in place of medians and 99th percentiles
)";

struct Options {
  int pause_ms = 20;
  int warm_up = 6;
  int callers = 0;
  int slice_ms = 1000;
  bool read = false;
  bool hold = false;
  bool samples = false;
  std::string socket;
  int rounds = 0;
  std::vector<Words> rows;
};

using Clock = std::chrono::steady_clock;
using Callers = std::vector<Row>;                            // Copies of one row.
using Samples = std::map<std::string, std::vector<double>>;  // By unit.

bool ParseOption(const std::string& word, Options& options) {
  const std::map<std::string, bool*> switches = {
      {"--read", &options.read}, {"--hold", &options.hold}, {"--samples", &options.samples}};
  const std::map<std::string, int*> numbers = {{"--pause", &options.pause_ms},
                                               {"--warm-up", &options.warm_up},
                                               {"--callers", &options.callers},
                                               {"--slice", &options.slice_ms}};
  if (switches.contains(word)) return *switches.at(word) = true;
  const std::pair<std::string, std::string> parts = absl::StrSplit(word, absl::MaxSplits('=', 1));
  const auto number = numbers.find(parts.first);
  return number != numbers.end() && absl::SimpleAtoi(parts.second, number->second) &&
         *number->second >= 0;
}

bool Parse(const Words& arguments, Options& options) {
  auto word = arguments.begin();
  for (; word != arguments.end() && absl::StartsWith(*word, "--"); ++word) {
    if (!ParseOption(*word, options)) return false;
  }
  if (arguments.end() - word < 3 || !absl::SimpleAtoi(word[1], &options.rounds)) return false;
  options.socket = word[0];
  options.rows.emplace_back();
  for (word += 2; word != arguments.end(); ++word) {
    if (*word == ";") {
      options.rows.emplace_back();
    } else {
      options.rows.back().push_back(*word);
    }
  }
  return options.rounds > 0;
}

absl::StatusOr<std::vector<double>> Repeat(const Row& row, int round, Clock::time_point end) {
  std::vector<double> times;
  do {
    ASSIGN_OR_RETURN(times.emplace_back(), row.Time(round, absl::ZeroDuration()));
  } while (Clock::now() < end);
  return times;
}

absl::Status RunSlice(const Callers& callers, int round, int slice_ms, Samples& samples) {
  const Clock::time_point start = Clock::now();
  const Clock::time_point end = start + std::chrono::milliseconds(slice_ms);
  std::vector<std::future<absl::StatusOr<std::vector<double>>>> threads;
  for (const Row& row : callers) {
    threads.push_back(std::async(std::launch::async, Repeat, std::cref(row), round, end));
  }
  double spawns = 0;
  for (auto& thread : threads) {
    ASSIGN_OR_RETURN(const std::vector<double> times, thread.get());
    samples["ms"].insert(samples["ms"].end(), times.begin(), times.end());
    spawns += static_cast<double>(times.size());
  }
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  samples["spawns/s"].push_back(spawns / elapsed.count());
  return absl::OkStatus();
}

absl::Status TakeTurn(const Options& options, const Callers& callers, int round, Samples& samples) {
  const absl::Duration pause = absl::Milliseconds(options.pause_ms);
  if (options.callers > 0) {
    absl::SleepFor(pause);
    return RunSlice(callers, round, options.slice_ms, samples);
  }
  if (options.read) {
    absl::SleepFor(pause);
    ASSIGN_OR_RETURN(samples["MB/s"].emplace_back(), callers[0].Read(round));
  } else {
    ASSIGN_OR_RETURN(samples["ms"].emplace_back(), callers[0].Time(round, pause));
  }
  return absl::OkStatus();
}

void PrintSamples(size_t row, const Samples& samples) {
  for (const auto& [unit, values] : samples) {
    for (const double value : values) absl::PrintF("%d %s %f\n", row, unit, value);
  }
}

void PrintSummary(size_t row, const Samples& samples) {
  for (const auto& [unit, unsorted] : samples) {
    std::vector<double> values = unsorted;
    std::sort(values.begin(), values.end());
    const size_t count = values.size();
    absl::PrintF("row %d: median %.2f %s, p99 %.2f, of %d\n", row,
                 std::midpoint(values[(count - 1) / 2], values[count / 2]), unit,
                 values[count - 1 - count / 100], count);
  }
}

absl::Status Measure(const Options& options, const std::vector<Callers>& rows) {
  std::vector<Samples> samples(rows.size());
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(std::random_device{}());
  for (int round = 0; round < options.warm_up + options.rounds; ++round) {
    if (round == options.warm_up) samples.assign(rows.size(), {});
    // The kernel tears a sandbox down during whatever runs next, so no row may always follow one.
    // Slices have a long pause for that, and take strict turns.
    if (options.callers == 0 && !options.read) std::shuffle(order.begin(), order.end(), random);
    for (const size_t row : order) {
      RETURN_IF_ERROR(TakeTurn(options, rows[row], round, samples[row]));
    }
  }
  for (size_t row = 0; row < rows.size(); ++row) {
    options.samples ? PrintSamples(row, samples[row]) : PrintSummary(row, samples[row]);
  }
  return absl::OkStatus();
}

absl::Status Hold(int rounds, const std::vector<Callers>& rows) {
  rlimit files = {};
  RETURN_IF_ERROR(Check(getrlimit(RLIMIT_NOFILE, &files), "getrlimit"));
  files.rlim_cur = files.rlim_max;
  RETURN_IF_ERROR(Check(setrlimit(RLIMIT_NOFILE, &files), "setrlimit"));
  std::vector<Worker> workers;
  for (int round = 0; round < rounds; ++round) {
    for (const Callers& callers : rows) {
      ASSIGN_OR_RETURN(Worker worker, callers[0].Start(round));
      workers.push_back(std::move(worker));
    }
  }
  std::cout << "ready\n" << std::flush;
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  return absl::OkStatus();
}

absl::Status Main(const Options& options) {
  std::vector<Callers> rows;
  for (const Words& words : options.rows) {
    Callers& callers = rows.emplace_back(std::max(options.callers, 1));
    for (Row& row : callers) {
      ASSIGN_OR_RETURN(row, Row::Open(options.socket, words));
    }
  }
  return options.hold ? Hold(options.rounds, rows) : Measure(options, rows);
}

}  // namespace
}  // namespace spawnd::bench

int main(int argc, char** argv) {
  spawnd::bench::Options options;
  if (!spawnd::bench::Parse({argv + 1, argv + argc}, options)) {
    std::cerr << spawnd::bench::kUsage;
    return 2;
  }
  const absl::Status status = spawnd::bench::Main(options);
  if (!status.ok()) std::cerr << "spawn_bench: " << status << "\n";
  return status.ok() ? 0 : 1;
}
