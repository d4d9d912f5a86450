#include "policy/model/env/dotenv.h"

#include <gmock/gmock.h>

#include "base/refusal.h"
#include "policy/model/policy.h"

namespace spawnd::policy {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using testing::Not;
using Cases = std::vector<std::pair<std::string, std::string>>;

// The value of A, or "REASON: MESSAGE".
std::string ValueOfA(const std::string& text) {
  Dotenv dotenv;
  absl::Status status = dotenv.Add("f", text);
  if (status.ok()) status = dotenv.variables().at("A").fault;
  if (!status.ok()) return absl::StrCat(ReasonOf(status), ": ", status.message());
  return std::string(dotenv.variables().at("A").value.Reveal());
}

TEST(Dotenv, ReadsTheDialect) {
  const Cases cases = {
      {"A=1\n", "1"},
      {" \texport  A = 1 \t", "1"},
      {"A=\"1\" ", "1"},
      {"  A= '1'", "1"},
      {"\xef\xbb\xbf"
       "A=1\r\nB=2\r\n",
       "1"},
      {"A=1\rB=2\r", "1"},
      {"\xff\xfe"
       "A\0=\0\xe9\0\x3d\xd8\x00\xde\r\0\n\0"s,
       "é😀"},
      {"\xfe\xff\0A\0=\x20\xac"s, "€"},
      {"# it's a comment\n\nlog.level=2\nexport=3\nA=1", "1"},
      {"A=", ""},
      {"A= # fill in", ""},
      {"A=x #note", "x"},
      {"A=\"x\" # it's \"so\"", "x"},
      {"A=x#y", "x#y"},
      {"A='#y'", "#y"},
      {"B=#unused\nA=1", "1"},
      {"A=\"x #y\"", "x #y"},
      {"A=two words", "two words"},
      {"A=it's", "it's"},
      {"A=YQ==", "YQ=="},
      {"A=ab$2C$DEF", "ab$2C$DEF"},
      {"A=a${!}b${c", "a${!}b${c"},
      {"B=1\nA=${B}x", "1x"},
      {"B=1\nA=\"${B}x\"", "1x"},
      {"B=1\nA='${B}'", "${B}"},
      {"B=1\nA=\"\\${B}\"", "${B}"},
      {"B='${C}'\nA=${B}", "${C}"},
      {"A=1\nA=${A}2", "12"},
      {"A=${U:-d}", "d"},
      {"B=\nA=${B:-d}", "d"},
      {"B=1\nA=${U:-${B}}${B:-${U}}", "11"},
      {"B=${U}\nA=1", "1"},
      {"A=$(id)`id`", "$(id)`id`"},
      {R"(A="a\nb")", "a\nb"},
      {R"(A="say \"hi\"")", "say \"hi\""},
      {R"(A="a\\b\q\\")", R"(a\b\q\)"},
      {R"(A='a\nb\')", R"(a\nb\)"},
      {R"(A=C:\new)", R"(C:\new)"},
      {"A=\"BEGIN\nYQ==\nEND\"", "BEGIN\nYQ==\nEND"},
      {"A='BEGIN\r\nEND'\r\n", "BEGIN\nEND"},
      {"A=1\nA=2", "2"},
      {"A=1\nexport A", "1"},
      {"A=café\xff", "café\xff"},
  };
  for (const auto& [text, value] : cases) EXPECT_EQ(ValueOfA(text), value) << text;
}

TEST(Dotenv, AnErrorGivesTheLineAndNoneOfTheText) {
  const Cases cases = {
      {"\nCANARY=\"CANARY\n\n", "f:2: a quote is never closed"},
      {"A=\"CANARY\\", "f:1: a quote is never closed"},
      {"A='1\r\n2'\r\nCANARY\r\n", "f:3: expected NAME=VALUE"},
      {"=CANARY", "f:1: expected NAME=VALUE"},
      {"A: CANARY", "f:1: expected NAME=VALUE"},
      {"A='1'CANARY", "f:1: text follows"},
      {"A=1\n#CANARY\0"s, "f:2: it holds a NUL"},
      {"\xff\xfe"
       "CANARY!",
       "UTF-16"},
      {"A=${CANARY}\nCANARY=1", "f:1: it expands a name"},
      {"A=#CANARY", "f:1: a # right after the ="},
      {"B=#CANARY\nA=${B}", "f:1: a # right after the ="},
      {"A=${PATH}", "f:1: it expands a name"},
      {"\nB=${CANARY}\nA=${B:-d}", "f:2: it expands a name"},
      {"A=${CANARY:?x}", "f:1: only"},
      {"A=${CANARY:-x", "f:1: an expansion is never closed"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(ValueOfA(text), testing::AllOf(testing::StartsWith("SOURCE_UNAVAILABLE"),
                                               HasSubstr(message), Not(HasSubstr("CANARY"))));
  }
}

TEST(Dotenv, SizesAreBounded) {
  const std::string largest(kMaxVariableBytes - 3, 'x');
  EXPECT_EQ(ValueOfA("A=" + largest), largest);
  EXPECT_EQ(ValueOfA("A=1\nUNUSED=" + largest + largest), "1");
  std::string doubling = "A=x\n";
  std::string copies = "A=" + largest + "\n";
  std::string nested = "A=";
  for (int i = 0; i < 10'000; ++i) {
    doubling += "A=${A}${A}\n";
    copies += "B=${A}\n";
    nested += "${U:-";
  }
  const Cases cases = {{"A=x" + largest, "128 KiB"},
                       {doubling, "128 KiB"},
                       {copies, "8 MiB"},
                       {nested, "nested"},
                       {std::string(kMaxEnvFileBytes + 1, '#'), "1 MiB"}};
  for (const auto& [text, limit] : cases) {
    EXPECT_THAT(ValueOfA(text),
                testing::AllOf(testing::StartsWith("LIMIT_EXCEEDED"), HasSubstr(limit)));
  }
}

}  // namespace
}  // namespace spawnd::policy
