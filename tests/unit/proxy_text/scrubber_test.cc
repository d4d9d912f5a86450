#include "helpers/proxy/text/scrubber.h"

#include <gtest/gtest.h>

namespace spawnd::proxy {
namespace {

const Hidden kHidden = {"made-up-value"};

std::string Passed(Scrubber& scrubber, std::string piece, bool last = false) {
  scrubber.Scrub(piece, last);
  return piece;
}

TEST(Scrubber, FindsAValueWhereverItIsCut) {
  const std::string text = "a made-up-value, mademade-up-value";
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    Scrubber scrubber(nullptr, kHidden);
    const std::string first = Passed(scrubber, text.substr(0, cut));
    EXPECT_EQ(first + Passed(scrubber, text.substr(cut), true),
              "a *************, made*************");
  }
}

TEST(Scrubber, FindsAValueWithPunctuationWhereverItIsCut) {
  const Hidden hidden = {"made up!value"};
  const std::string text = "a made up!value\n";
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    Scrubber scrubber(nullptr, hidden);
    const std::string first = Passed(scrubber, text.substr(0, cut));
    EXPECT_EQ(first + Passed(scrubber, text.substr(cut)), "a *************\n");
  }
}

TEST(Scrubber, HoldsBackARightGuessAndAWrongOneAlike) {
  for (const std::string guess : {"made-u", "made-x", "zzzzzz"}) {
    Scrubber scrubber(nullptr, kHidden);
    EXPECT_EQ(Passed(scrubber, "say " + guess), "say ");
    EXPECT_EQ(scrubber.Release(), guess);
  }
}

TEST(Scrubber, PassesAWholeLineAtOnceAndOverwritesTheRestOfWhatItReleased) {
  Scrubber scrubber(nullptr, kHidden);
  EXPECT_EQ(Passed(scrubber, "data: made\n"), "data: made\n");
  EXPECT_EQ(Passed(scrubber, "made"), "");
  EXPECT_EQ(scrubber.Release(), "made");
  EXPECT_EQ(Passed(scrubber, "-up-value\n"), "*********\n");
}

constexpr absl::string_view kLong = "ghp_Zq7Lw2Xk9Rb4Tn6Vc1Md8Hf3Js5Gp0YaUeKiNoWy";

Scrubber ForLong() {
  const auto needles = std::make_shared<Needles>();
  needles->Add(kLong);
  return {needles, {}};
}

TEST(Scrubber, FindsAny23CharactersOfAValueButNotItsPublicPrefix) {
  for (size_t at = 4; at + 23 <= kLong.size(); ++at) {
    Scrubber scrubber = ForLong();
    EXPECT_EQ(Passed(scrubber, "<" + std::string(kLong.substr(at, 23)) + ">"),
              "<" + std::string(23, '*') + ">");
  }
  Scrubber scrubber = ForLong();
  EXPECT_EQ(Passed(scrubber, "ghp_AnotherUsersToken0123456789 "),
            "ghp_AnotherUsersToken0123456789 ");
}

TEST(Scrubber, LeavesTheAddressOfAnAddressAndToken) {
  const auto needles = std::make_shared<Needles>();
  needles->Add("jonathan.smithson@example.test:" + std::string(kLong));
  Scrubber scrubber(needles, {});
  EXPECT_EQ(Passed(scrubber, "jonathan.smithson@example.test " + std::string(kLong), true),
            "jonathan.smithson@example.test " + std::string(kLong.size(), '*'));
}

TEST(Scrubber, DoesNotTellWhetherAGuessAfterAKnownPartIsRight) {
  const std::string known(kLong.substr(0, 24));
  Scrubber scrubber = ForLong();
  EXPECT_EQ(Passed(scrubber, known + kLong[24] + " "), Passed(scrubber, known + "x "));
}

TEST(Scrubber, ShowsAtMostSevenCharactersWhereverAStreamPauses) {
  for (size_t cut = 1; cut < kLong.size(); ++cut) {
    Scrubber scrubber = ForLong();
    std::string seen = Passed(scrubber, std::string(kLong.substr(0, cut)));
    seen += scrubber.Release();
    seen += Passed(scrubber, std::string(kLong.substr(cut)), true);
    ASSERT_EQ(seen.size(), kLong.size());
    EXPECT_EQ(seen.substr(4 + 7), std::string(kLong.size() - 4 - 7, '*')) << cut;
  }
}

}  // namespace
}  // namespace spawnd::proxy
