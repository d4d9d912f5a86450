#include "broker/accept/fd_quota.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include "base/ipc/socket.h"

namespace spawnd::broker {
namespace {

class FdQuotaTest : public testing::Test {
 protected:
  struct Channel {
    SharedFd brokers;
    UniqueFd callers;
  };

  // A uid's quota is an eighth of this.
  void SetUp() override {
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before_), 0);
    const rlimit known = {1024, before_.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &known), 0);
  }
  void TearDown() override { setrlimit(RLIMIT_NOFILE, &before_); }

  static Channel Open() {
    auto ends = SocketPair().value();
    return {Share(std::move(ends.first)), std::move(ends.second)};
  }

  // Sends frames that nobody reads, and returns how many fit.
  int Fill(const policy::Caller& caller, const Channel& channel) {
    int frames = 0;
    for (; const auto room = quota_.Reserve(caller, channel.brokers, 4); ++frames) {
      EXPECT_TRUE(room->Send("frame", {}).ok());
    }
    return frames;
  }

  rlimit before_ = {};
  InFlightFdQuota quota_;
  const policy::Caller ana_ = {.uid = 1000};
};

TEST_F(FdQuotaTest, FullChannelsLeaveRoomForAnotherUpToTheUidsLimit) {
  std::vector<Channel> channels;
  std::vector<int> frames;
  do {
    frames.push_back(Fill(ana_, channels.emplace_back(Open())));
  } while (frames.back() != 0);
  EXPECT_THAT(frames, testing::ElementsAre(21, 6, 1, 1, 1, 1, 1, 0));
  EXPECT_EQ(Fill({.uid = 1001}, Open()), 21);
}

TEST_F(FdQuotaTest, ReadingOrNotSendingGivesTheRoomBack) {
  const Channel channel = Open();
  for (int i = 0; i < 100; ++i) ASSERT_NE(quota_.Reserve(ana_, channel.brokers, 37), nullptr);
  const int frames = Fill(ana_, channel);
  EXPECT_EQ(frames, 21);
  for (int i = 0; i < frames; ++i) ASSERT_TRUE(ReceiveFrame(channel.callers.get(), 16).ok());
  EXPECT_EQ(Fill(ana_, channel), frames);
}

TEST_F(FdQuotaTest, WorkersLeaveHalfToTheirCaller) {
  std::vector<Channel> channels;
  int frames = 0;
  for (int worker = 0; worker < 40; ++worker) {
    frames +=
        Fill({.uid = 1000, .parent_id = std::to_string(worker)}, channels.emplace_back(Open()));
  }
  EXPECT_EQ(frames * 4, 64);
  EXPECT_GT(Fill(ana_, Open()), 1);
}

}  // namespace
}  // namespace spawnd::broker
