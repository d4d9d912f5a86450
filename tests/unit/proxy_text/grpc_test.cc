#include "helpers/proxy/text/grpc.h"

#include <gtest/gtest.h>

namespace spawnd::proxy {
namespace {

std::string GrpcMessage(const std::string& bytes, char flags = 0) {
  return std::string{flags, 0, 0, 0, static_cast<char>(bytes.size())} + bytes;
}

std::string Fed(Filter& filter, std::string piece) {
  filter.Feed(std::move(piece), /*last=*/false);
  std::string passed;
  for (std::string next; !(next = filter.Next()).empty();) passed += next;
  return passed;
}

TEST(GrpcScrubber, HoldsBackNoPartOfAWholeMessageWhereverItIsCut) {
  const std::string sent = GrpcMessage("a made-up-value") + GrpcMessage("") + GrpcMessage("word");
  for (size_t cut = 0; cut <= sent.size(); ++cut) {
    GrpcScrubber filter(Scrubber(nullptr, {"made-up-value"}), "");
    const std::string first = Fed(filter, sent.substr(0, cut));
    EXPECT_EQ(first + Fed(filter, sent.substr(cut)),
              GrpcMessage("a *************") + GrpcMessage("") + GrpcMessage("word"));
  }
}

TEST(GrpcScrubber, RefusesAMessageThatItCannotDecode) {
  for (const char* coding : {"gzip", "snappy"}) {
    GrpcScrubber filter(Scrubber(nullptr, {"made-up-value"}), coding);
    EXPECT_EQ(Fed(filter, GrpcMessage("plain")), GrpcMessage("plain"));
    EXPECT_THROW(Fed(filter, GrpcMessage("not compressed", 1)), Refusal);
  }
}

}  // namespace
}  // namespace spawnd::proxy
