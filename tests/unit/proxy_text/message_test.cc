#include "helpers/proxy/text/message.h"

#include <gtest/gtest.h>

namespace spawnd::proxy {
namespace {

TEST(Parser, TakesAReplyWithNoReasonOrBareLineFeedsInPiecesOfAnySize) {
  for (const std::string text :
       {"HTTP/1.1 200\r\nA: b\r\nContent-Length: 4\r\n\r\nx\n\ny",
        "HTTP/1.1 200\nA: b\nContent-Length: 4\n\nx\n\ny",
        "HTTP/1.1 200 OK\r\nA: b\nTransfer-Encoding: chunked\r\n\n2\nx\n\n02\r\n\ny\n0\n\n",
        "HTTP/1.1 200 \nA: b\nTransfer-Encoding: chunked\n\n4;e\nx\n\ny\r\n0\nC: d\nE: f\n\n"}) {
    for (size_t size = 1; size <= text.size(); ++size) {
      const std::unique_ptr<Parser> reply = Parser::For(Parser::kReply);
      std::string input;
      for (size_t at = 0; at < text.size(); at += size) {
        input += text.substr(at, size);
        reply->Take(input);
        reply->Take(input);
      }
      EXPECT_TRUE(reply->done && input.empty()) << text << size;
      EXPECT_EQ(reply->head.status, 200);
      EXPECT_EQ(ValuesOf(reply->head.fields, "A"), std::vector<std::string>{"b"});
      EXPECT_EQ(reply->body, "x\n\ny");
    }
  }
}

TEST(Parser, RefusesARequestWithBareLineFeeds) {
  std::string input = "GET / HTTP/1.1\r\nA: b\nC: d\r\n\r\n";
  EXPECT_THROW(Parser::For(Parser::kRequest)->Take(input), Refusal);
}

}  // namespace
}  // namespace spawnd::proxy
