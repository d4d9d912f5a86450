#include <gtest/gtest.h>

#include "helpers/proxy/text/placeholders.h"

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
    Scrubber scrubber(kHidden);
    const std::string first = Passed(scrubber, text.substr(0, cut));
    EXPECT_EQ(first + Passed(scrubber, text.substr(cut), true),
              "a *************, made*************");
  }
}

TEST(Scrubber, FindsAValueWithPunctuationWhereverItIsCut) {
  const Hidden hidden = {"made up!value"};
  const std::string text = "a made up!value\n";
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    Scrubber scrubber(hidden);
    const std::string first = Passed(scrubber, text.substr(0, cut));
    EXPECT_EQ(first + Passed(scrubber, text.substr(cut)), "a *************\n");
  }
}

TEST(Scrubber, HoldsBackARightGuessAndAWrongOneAlike) {
  for (const std::string guess : {"made-u", "made-x", "zzzzzz"}) {
    Scrubber scrubber(kHidden);
    EXPECT_EQ(Passed(scrubber, "say " + guess), "say ");
    EXPECT_EQ(scrubber.Release(), guess);
  }
}

TEST(Scrubber, PassesAWholeLineAtOnceAndOverwritesTheRestOfWhatItReleased) {
  Scrubber scrubber(kHidden);
  EXPECT_EQ(Passed(scrubber, "data: made\n"), "data: made\n");
  EXPECT_EQ(Passed(scrubber, "made"), "");
  EXPECT_EQ(scrubber.Release(), "made");
  EXPECT_EQ(Passed(scrubber, "-up-value\n"), "*********\n");
}

}  // namespace
}  // namespace spawnd::proxy
