// What gives a sandbox its names: a DNS message, an entry of network.allow, and the user's ssh
// configuration. The input is read as each, and as Java's trust store too.

#include <arpa/nameser.h>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "helpers/proxy/dns/query.h"
#include "policy/model/parse/values/values.h"
#include "policy/model/routes.h"
#include "policy/plan/clients/java_store.h"
#include "policy/plan/clients/ssh_aliases.h"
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

// Every file has the same text.
class OneText : public policy::Host {
 public:
  explicit OneText(absl::string_view text) : text_(text) {}
  policy::Resolved Resolve(const std::string& path) const override { return {.path = path}; }
  absl::StatusOr<std::string> Read(const std::string&, size_t) const override { return text_; }
  absl::StatusOr<policy::Strings> List(const std::string&) const override {
    return policy::Strings{"config"};
  }
  bool MayBrowse(const std::string&) const override { return true; }

 private:
  const std::string text_;
};

void CheckAliases(absl::string_view text) {
  policy::Access access;
  access.worker.home = "/home/fuzz";
  access.profile.network = {.mode = policy::Network::Mode::kProxy,
                            .allow = {{"a.test", false, 22}}};
  const std::string aliases = policy::SshAliases(access, OneText(text));
  for (const absl::string_view line : absl::StrSplit(aliases, '\n', absl::SkipEmpty())) {
    REQUIRE(absl::StartsWith(line, "Host ") || absl::StartsWith(line, "  User ") ||
            line == "  HostName a.test" || line == "  Port 22");
  }
}

void Fuzz(absl::string_view input) {
  CheckQuery(input);
  CheckEntry(input);
  CheckAliases(input);
  const std::string store = policy::WithCertificates(input, input);
  REQUIRE(policy::WithCertificates(store, input) == store);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
