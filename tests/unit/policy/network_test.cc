#include "policy/plan/network.h"

#include <gmock/gmock.h>

#include "policy/model/env/environment.h"
#include "policy/model/routes.h"
#include "policy/plan/plan.h"
#include "policy/review/questions.h"
#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class NetworkKeys : public PolicyDirectory {
 protected:
  Profile Proxied(const std::string& text) {
    return Load("[profiles.p]\nnetwork.mode = 'proxy'\n" + text).profiles["p"];
  }
};

TEST_F(NetworkKeys, EachIsReadAndOpensWhatItNames) {
  const Profile profile = Proxied(R"(network.allow = ["A.test.", "*.w.test:8443", "[0::1]:81"]
network.local_ports = [5432]
network.publish = [3000, "5000-65535"]
network.upstream = "http://u%40x:p%3A%25@Proxy.test:3128/"
network.ca_files = ["ca.pem"]
secrets.T = { file = "t", hosts = ["x.w.test"] })");
  ASSERT_THAT(problems_, IsEmpty());
  EXPECT_TRUE(profile.network == (Network{Network::Mode::kProxy,
                                          {5432},
                                          {{3000, 3000}, {5000, 65535}},
                                          "caller",
                                          {{"a.test"}, {"w.test", true, 8443}, {"::1", false, 81}},
                                          {},
                                          {},
                                          UpstreamProxy{"proxy.test", 3128, "u@x:p:%"},
                                          {Path("ca.pem")}}));
  EXPECT_THAT(SecretsFor(profile, "x.w.test", 8443), ElementsAre("T"));
  EXPECT_THAT(SecretsFor(profile, "y.w.test", 8443), IsEmpty());
  EXPECT_EQ(NetworkVariables(profile).at("no_proxy"), "localhost,127.0.0.1,0.0.0.0");
  const Access user = {.caller = {.uid = 1000}, .profile = profile};
  Access worker = user;
  worker.caller.parent = std::make_shared<SpawnPlan>();
  EXPECT_TRUE(CheckPublications(user, {{0, 3000}, {4000, 5000}}).ok());
  EXPECT_TRUE(CheckPublications(worker, {{0, 3000}, {3000, 5000}}).ok());
  EXPECT_EQ(ReasonOf(CheckPublications(user, {{80, 5000}})), "PORT_NOT_ALLOWED");
  EXPECT_EQ(ReasonOf(CheckPublications(worker, {{4000, 5000}})), "PORT_NOT_ALLOWED");
  for (const int port : {3001, 5432, kProxyPort}) {
    EXPECT_EQ(ReasonOf(CheckPublications(user, {{0, port}})), "PORT_NOT_ALLOWED") << port;
  }
}

TEST_F(NetworkKeys, AStarRangesAndDenyOpenWhatTheySay) {
  const Profile profile = Proxied(R"(
network.allow = ["*", "*:22", "10.16.0.0/12:5432", "[fd00::]/8", "localhost:8099"]
network.deny = ["*.bad.test", "a.test:22", "10.16.9.0/24"])");
  ASSERT_THAT(problems_, IsEmpty());
  using Places = std::vector<std::pair<std::string, int>>;
  for (const auto& [host, port] : Places{{"a.test", 443},
                                         {"b.test", 22},
                                         {"10.31.255.255", 5432},
                                         {"fd12::1", 80},
                                         {"127.0.0.1", 8099},
                                         {"::1", 8099}}) {
    EXPECT_NE(KeyThatOpens(profile, host, port), nullptr) << host;
  }
  for (const auto& [host, port] : Places{{"a.test", 22},
                                         {"b.test", 23},
                                         {"x.bad.test", 22},
                                         {"203.0.113.1", 443},
                                         {"localhost", 80},
                                         {"a.localhost", 80},
                                         {"intranet", 80},
                                         {"10.32.0.0", 5432},
                                         {"10.16.0.1", 443},
                                         {"10.16.9.1", 5432},
                                         {"fe00::1", 80},
                                         {"127.0.0.2", 8099}}) {
    EXPECT_EQ(KeyThatOpens(profile, host, port), nullptr) << host;
  }
}

TEST_F(NetworkKeys, ABadValueGetsItsFixAndNoCredentialIsQuoted) {
  const std::pair<const char*, const char*> cases[] = {
      {"network.allow = ['https://demo.invalid/org/*']", R"(write "demo.invalid")"},
      {"network.allow = ['https://canary/x@demo.invalid']", "the host alone"},
      {"secrets.T = { file = 't', hosts = ['*'] }", "only network.allow"},
      {"secrets.T = { file = 't', hosts = ['10.0.0.0/8'] }", "only network.allow"},
      {"network.allow = ['*.']", "a wildcard is"},
      {"network.allow = ['10.0.0.1/8']", "its first address"},
      {"network.deny = ['10.0.0.0/33']", "its first address"},
      {"network.allow = ['::1']", R"("[::1]")"},
      {"network.allow = ['127.1']", "in full"},
      {"network.local_ports = [1, 1]", "twice"},
      {"network.local_ports = [61080]", "proxy"},
      {"network.publish = ['9-8']", "rising"},
      {"network.upstream = 'socks5://u:canary@h'", "plain HTTP"},
      {"network.upstream = 'http://u:canary%@h'", "%25"},
      {"secrets.T = { file = 't', hosts = [] }", "at least one"},
      {"secrets.T = { file = 't', hosts = ['a.test'] }", "add that to network.allow"},
      {"network.publish = [1]\n[profiles.c]\nextends = 'p'\nnetwork.mode = 'host'", "would drop"},
      {"[profiles.c]\nnetwork.allow = ['a.test']", "no effect"},
      {"network.allow = ['a.test']\nsecrets.T = { file = 't', hosts = ['a.test'] }\n"
       "[profiles.c]\nextends = 'p'\nnetwork.mode = 'none'",
       "without a proxy"},
  };
  for (const auto& [text, message] : cases) {
    SCOPED_TRACE(text);
    Proxied(text);
    ExpectOneProblem(message);
    EXPECT_THAT(refusal_, Not(HasSubstr("canary")));
  }
}

TEST_F(NetworkKeys, NoGlobReplacesTheProxysVariables) {
  const Profile profile = Proxied("env.from_caller = ['*']\nnetwork.ca_files = ['ca.pem']");
  EXPECT_TRUE(CheckOffered(profile, "OTHER").ok());
  for (const char* name : {"https_proxy", "ALL_PROXY", "SSL_CERT_FILE"}) {
    EXPECT_FALSE(CheckOffered(profile, name).ok()) << name;
    EXPECT_THAT(ManagedNames(profile), HasSubstr(name));
  }
}

}  // namespace
}  // namespace spawnd::policy
