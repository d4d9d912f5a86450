#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <thread>
#include <type_traits>

#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "broker/cache/watcher.h"
#include "broker/mediation/network/network.h"
#include "broker/secrets/secret_cache.h"
#include "broker/spawn/registry.h"

namespace spawnd::broker {
namespace {

// Only the audit log can make the token that starts a worker.
static_assert(!std::is_default_constructible_v<audit::Recorded>);
static_assert(!std::is_aggregate_v<audit::Recorded>);

TEST(RegistryTest, LimitsCountForEachUidAndProfile) {
  Registry registry;
  policy::Profile profile;
  profile.name = "p";
  profile.limits.concurrent = 1;
  auto first = registry.Admit(1, 2).value();
  const auto second = registry.Admit(1, 2).value();
  EXPECT_EQ(ReasonOf(registry.Admit(1, 2).status()), "LIMIT_EXCEEDED");
  EXPECT_TRUE(first->Claim(profile).ok());
  EXPECT_EQ(ReasonOf(second->Claim(profile)), "LIMIT_EXCEEDED");
  EXPECT_TRUE(registry.Admit(2, 2).value()->Claim(profile).ok());
  first.reset();
  EXPECT_TRUE(second->Claim(profile).ok());
  EXPECT_THAT(registry.List(), testing::IsEmpty());
}

TEST(RegistryTest, NothingIsAdmittedAfterItCloses) {
  Registry registry;
  registry.Close();
  EXPECT_EQ(ReasonOf(registry.Admit(1, 1).status()), "SHUTTING_DOWN");
}

TEST(RedactorTest, BlanksItsOwnAndItsCallersValuesEvenWhereTheyOverlap) {
  const auto knowing = [](const char* value, std::shared_ptr<const Redactor> outer) {
    policy::Environment environment;
    environment.variables["T"] = Secret(value);
    environment.secret_names = {"T"};
    return std::make_shared<Redactor>(environment, std::move(outer));
  };
  const auto redactor = knowing("abcdef", knowing("defghi", nullptr));
  EXPECT_EQ(redactor->Blank("<abcdefghi> abc"), "<[secret]> abc");
  Redactor learner(nullptr);
  learner.Learn(*redactor);
  EXPECT_EQ(learner.Blank("abcdef defghi"), "[secret] defghi");
}

TEST(SecretCacheTest, KeepsAValueButNoFailure) {
  SecretCache cache;
  int fetches = 0;
  const auto get = [&](const char* profile) {
    return cache.Get({1, profile, "", "T"}, absl::Hours(1), {}, [&]() -> absl::StatusOr<Secret> {
      if (++fetches == 1) return absl::UnavailableError("not yet");
      return Secret(std::to_string(fetches));
    });
  };
  EXPECT_FALSE(get("a").ok());
  EXPECT_EQ(get("a")->Reveal(), "2");
  EXPECT_EQ(get("a")->Reveal(), "2");
  EXPECT_EQ(get("b")->Reveal(), "3");
}

TEST(NetworkTest, ItsGateIsNotKeptWaitingWhileAPortIsRecorded) {
  Network network(std::make_shared<policy::SpawnPlan>());
  const absl::Status outcome = network.Publish({{0, 8080}}, [&](const auto& /*ports*/) {
    // Under the gate's lock, this would never return.
    std::thread([&] { EXPECT_THAT(network.TakeNews().listeners, testing::IsEmpty()); }).join();
    return absl::UnavailableError("the log is full");
  });
  EXPECT_TRUE(absl::IsUnavailable(outcome));
  EXPECT_THAT(network.published(), testing::IsEmpty());
}

TEST(WatcherTest, OnlyAChangeToWhatWasLookedAtEndsTheEpoch) {
  std::string directory = "/dev/shm/spawnd-watcher-XXXXXX";
  ASSERT_NE(mkdtemp(directory.data()), nullptr);
  Watcher watcher;
  const auto look = [&] {
    const Watcher::View view(watcher);
    view.Resolve(directory + "/wanted");
    return std::pair(view.epoch(), view.complete());
  };
  for (int i = 0; i < 3; ++i) look();
  const auto [epoch, complete] = look();
  EXPECT_TRUE(complete);
  std::ofstream(directory + "/other").put('x');
  EXPECT_EQ(look().first, epoch);
  std::ofstream(directory + "/wanted").put('x');
  EXPECT_GT(look().first, epoch);
  std::filesystem::remove_all(directory);
}

TEST(WaitContextTest, GivesUpAtAnEventOrItsDeadline) {
  Event event;
  const WaitContext wait = WaitContext().With(event);
  EXPECT_TRUE(wait.Poll({}, absl::ZeroDuration()).ok());
  EXPECT_TRUE(absl::IsDeadlineExceeded(wait.Within(absl::Milliseconds(1)).Poll({})));
  event.Raise();
  EXPECT_EQ(ReasonOf(wait.Poll({})), "CANCELLED");
}

TEST(OutboxTest, FramesLargerThanTheSocketArriveWholeWithTheirDescriptors) {
  const auto ends = SocketPair().value();
  const std::string large(4 << 20, 'x');
  Outbox outbox;
  outbox.Add(large);
  outbox.Add("small", {Share(SocketPair().value().first)});
  ASSERT_TRUE(outbox.Flush(ends.first.get()).ok());
  EXPECT_EQ(outbox.size(), 2);
  std::thread sender([&] {
    while (!outbox.empty() && outbox.Flush(ends.first.get()).ok()) std::this_thread::yield();
  });
  EXPECT_TRUE(ReceiveFrame(ends.second.get(), large.size())->bytes == large);
  const Frame small = ReceiveFrame(ends.second.get(), large.size()).value();
  sender.join();
  EXPECT_EQ(small.bytes, "small");
  EXPECT_EQ(small.fds.size(), 1);
}

}  // namespace
}  // namespace spawnd::broker
