#include "broker/mediation/network/egress.h"

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/refusal.h"

namespace spawnd::broker {
namespace {

using policy::Strings;

// Its resolver and dialler only take notes, so a broken guard sends nothing anywhere.
class Egress : public testing::Test {
 protected:
  // Each look-up and dial, and then the reason of a refusal.
  std::string Trace(const std::string& host, int port, const Strings& answers = {}) {
    Strings steps;
    const auto resolve = [&](const std::string& name) -> absl::StatusOr<Strings> {
      steps.push_back("look up " + name);
      return answers;
    };
    const auto dial = [&](const Strings& addresses, int to) -> absl::StatusOr<UniqueFd> {
      steps.push_back(absl::StrCat("dial ", absl::StrJoin(addresses, ","), " ", to));
      return UniqueFd();
    };
    const absl::Status status = DialOut(profile_, host, port, resolve, dial).status();
    if (!status.ok()) steps.push_back(ReasonOf(status));
    return absl::StrJoin(steps, "; ");
  }

  policy::Profile profile_ = {
      .network = {.mode = policy::Network::Mode::kProxy,
                  .local_ports = {5432},
                  .allow = {{"a.test"}, {"w.test", true, 8443}, {"10.0.0.7", false, 443}}}};
};

TEST_F(Egress, ADeniedNameIsNeverLookedUp) {
  for (const char* host : {"b.test", "x.a.test", "w.test", "xw.test", "a.test.b.test", "a.test..",
                           "", "203.0.113.1", "10.7", "0x0a000007", "167772167", "012.0.0.7"}) {
    for (const int port : {443, 8443}) EXPECT_EQ(Trace(host, port), "HOST_NOT_ALLOWED") << host;
  }
  EXPECT_EQ(Trace("a.test", 22), "HOST_NOT_ALLOWED");
  EXPECT_EQ(Trace("x.w.test", 443), "HOST_NOT_ALLOWED");
}

TEST_F(Egress, WhatWasJudgedIsDialled) {
  EXPECT_EQ(Trace("A.Test.", 80, {"203.0.113.1"}), "look up a.test; dial 203.0.113.1 80");
  EXPECT_EQ(Trace("x.y.w.test", 8443, {"2001:db8::1"}),
            "look up x.y.w.test; dial 2001:db8::1 8443");
  EXPECT_EQ(Trace("::ffff:a00:7", 443), "dial 10.0.0.7 443");
  EXPECT_EQ(Trace("a.test", 443, {"127.0.0.1", "203.0.113.1", "10.0.0.8", "junk", "10.0.0.7"}),
            "look up a.test; dial 203.0.113.1,10.0.0.7 443");
}

TEST_F(Egress, ADeniedAddressHasNoIpv6Form) {
  const Strings forms = {"64:ff9b::cb00:7101", "2002:cb00:7101::1"};
  EXPECT_THAT(Trace("a.test", 443, forms), testing::HasSubstr("dial"));
  profile_.network.deny = {{"203.0.113.0", false, 0, 24}};
  EXPECT_EQ(Trace("a.test", 443, forms), "look up a.test; ADDRESS_NOT_ALLOWED");
}

TEST_F(Egress, ASpecialAddressNeedsAnEntryForItsPort) {
  for (const char* address : {"0.0.0.0",
                              "10.0.0.7",
                              "100.64.0.1",
                              "127.9.9.9",
                              "169.254.1.1",
                              "172.31.255.255",
                              "192.0.0.1",
                              "192.168.0.1",
                              "198.19.0.1",
                              "224.0.0.1",
                              "255.255.255.255",
                              "::",
                              "::1",
                              "fe80::1",
                              "fd00::1",
                              "ff02::1",
                              "::ffff:127.0.0.1",
                              "::127.0.0.1",
                              "64:ff9b::a00:1",
                              "2002:7f00:1::",
                              "2001::1"}) {
    EXPECT_EQ(Trace("a.test", 80, {address}), "look up a.test; ADDRESS_NOT_ALLOWED") << address;
  }
  for (const std::string address : {"100.128.0.1", "172.32.0.1", "64:ff9b::cb00:7101"}) {
    EXPECT_EQ(Trace("a.test", 80, {address}), "look up a.test; dial " + address + " 80");
  }
}

TEST_F(Egress, AnUpstreamGetsAllowedHostsButNoLocalPort) {
  profile_.network.upstream = {"proxy.test", 3128};
  EXPECT_EQ(Trace("a.test", 443, {"10.1.1.1"}), "look up proxy.test; dial 10.1.1.1 3128");
  EXPECT_EQ(Trace("b.test", 443), "HOST_NOT_ALLOWED");
  EXPECT_EQ(Trace("127.0.0.1", 5432), "dial 127.0.0.1,::1 5432");
}

TEST_F(Egress, AStarAsksNoUpstreamForANameThatIsPrivateHere) {
  profile_.network.upstream = {"10.1.1.1", 3128};
  profile_.network.allow.push_back({"", true});
  EXPECT_EQ(Trace("b.test", 443, {"10.0.0.8"}), "look up b.test; ADDRESS_NOT_ALLOWED");
  EXPECT_EQ(Trace("b.test", 443), "look up b.test; dial 10.1.1.1 3128");
  EXPECT_EQ(Trace("a.test", 443, {"10.0.0.8"}), "dial 10.1.1.1 3128");
}

TEST_F(Egress, OnlyProxyModeOpensAnything) {
  profile_.network.mode = policy::Network::Mode::kNone;
  EXPECT_EQ(Trace("a.test", 443), "HOST_NOT_ALLOWED");
}

}  // namespace
}  // namespace spawnd::broker
