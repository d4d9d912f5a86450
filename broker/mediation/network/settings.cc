#include "broker/mediation/network/settings.h"

#include "absl/strings/escaping.h"
#include "policy/model/keys/key.h"
#include "policy/model/routes.h"
#include "policy/plan/access.h"

namespace spawnd::broker {
namespace {

void Describe(const policy::HostRule& rule, proxy::Settings::Rule& described) {
  described.set_host(rule.host);
  described.set_wildcard(rule.wildcard);
  described.set_port(rule.port);
  if (rule.prefix_bits >= 0) described.set_prefix_bits(rule.prefix_bits);
}

void Describe(const policy::RefsByRepository& rules,
              google::protobuf::RepeatedPtrField<proxy::Settings::Push>& described) {
  for (const auto& [repository, refs] : rules) {
    proxy::Settings::Push& push = *described.Add();
    push.set_repository(repository);
    push.mutable_refs()->Add(refs.begin(), refs.end());
  }
}

}  // namespace

void DescribeRoutes(const policy::Profile& profile, proxy::Settings& settings) {
  settings.set_profile(profile.name);
  const policy::Network& network = profile.network;
  settings.mutable_local_ports()->Add(network.local_ports.begin(), network.local_ports.end());
  for (const policy::PortRange& range : network.publish) {
    (*settings.mutable_published())[range.first] =
        std::max(range.last, (*settings.mutable_published())[range.first]);
  }
  if (network.mode != policy::Network::Mode::kProxy) return;
  for (const policy::HostRule& rule : network.allow) Describe(rule, *settings.add_routes());
  for (const policy::HostRule& rule : network.ask) Describe(rule, *settings.add_asked());
  for (const policy::HostRule& rule : network.deny) Describe(rule, *settings.add_denied());
  for (const policy::Login& login : policy::AgentLogins(profile)) {
    Describe({policy::CanonicalHost(login.host).value_or(""), false, login.port},
             *settings.add_routes());
  }
  if (!network.upstream) return;
  settings.set_upstream(policy::ToText(*network.upstream));
  if (network.upstream->credentials.empty()) return;
  settings.set_upstream_authorization("Basic " + absl::Base64Escape(network.upstream->credentials));
}

void DescribeSecret(const policy::Profile& profile, const std::string& name,
                    proxy::Settings::Placeholder& entry) {
  const policy::SecretSource& secret = profile.secrets.at(name);
  entry.set_name(name);
  entry.set_kind(static_cast<proxy::Settings::Placeholder::Kind>(secret.kind));
  entry.set_table(secret.Table(name));
  entry.set_audit_id(policy::SecretId(profile, name));
  entry.set_source(policy::SourceOf(secret));
  for (const policy::HostRule& rule : secret.hosts) Describe(rule, *entry.add_hosts());
  entry.set_has_requests(secret.requests.has_value());
  entry.set_has_git(secret.HasGitRules());
  if (secret.requests)
    entry.mutable_requests()->Add(secret.requests->begin(), secret.requests->end());
  if (secret.fetch) entry.mutable_fetch()->Add(secret.fetch->begin(), secret.fetch->end());
  if (secret.push) Describe(*secret.push, *entry.mutable_push());
  entry.mutable_ask()->Add(secret.ask.begin(), secret.ask.end());
  Describe(secret.ask_push, *entry.mutable_ask_push());
  entry.set_exclusive(secret.IsExclusive());
  entry.set_withheld(secret.withheld);
  entry.set_from_caller(secret.from_caller);
  entry.mutable_swap_in()->Add(secret.swap_in.begin(), secret.swap_in.end());
  if (!secret.token_url) return;
  Describe(secret.token_url->host, *entry.mutable_token_host());
  entry.set_token_path(secret.token_url->path);
}

}  // namespace spawnd::broker
