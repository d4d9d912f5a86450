// What gives a sandbox its names: a DNS message, and an entry of network.allow. The input is read
// as each, and as Java's trust store too.

#include <arpa/nameser.h>

#include "absl/strings/match.h"
#include "helpers/proxy/dns/query.h"
#include "policy/model/parse/values/values.h"
#include "policy/model/routes.h"
#include "policy/plan/clients/java_store.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

void CheckQuery(absl::string_view message) {
  const std::optional<proxy::DnsQuery> query = proxy::DnsQuery::Read(message);
  if (!query) return;
  REQUIRE(query->valid() || query->name().empty());
  for (const std::string& reply : {query->NoSuchName(), query->Found(1)}) {
    ns_msg parsed;
    REQUIRE(reply.size() <= NS_PACKETSZ && absl::StartsWith(reply, message.substr(0, 2)));
    REQUIRE(ns_initparse(reinterpret_cast<const uint8_t*>(reply.data()),
                         static_cast<int>(reply.size()), &parsed) == 0);
    REQUIRE(query->valid() || ns_msg_count(parsed, ns_s_an) == 0);
    REQUIRE(!proxy::DnsQuery::Read(reply));
  }
}

void CheckEntry(absl::string_view text) {
  const std::optional<policy::HostRule> rule = policy::ParseRoute(text);
  if (!rule) return;
  REQUIRE(policy::ParseRoute(rule->ToString()) == rule);
  REQUIRE(policy::NamesHosts(*rule, *rule));
  REQUIRE(!rule->wildcard || !policy::NamesHost(*rule, "127.0.0.1"));
}

void Fuzz(absl::string_view input) {
  CheckQuery(input);
  CheckEntry(input);
  const std::string store = policy::WithCertificates(input, input);
  REQUIRE(policy::WithCertificates(store, input) == store);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
