#include "policy/plan/network.h"

#include <cstring>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxPublications = 64;

// The certificates in a PEM file, without whatever else it holds, such as a private key.
std::string Certificates(absl::string_view text) {
  constexpr absl::string_view kBegin = "-----BEGIN CERTIFICATE-----";
  constexpr absl::string_view kEnd = "-----END CERTIFICATE-----";
  std::string found;
  for (size_t at = text.find(kBegin); at != absl::string_view::npos; at = text.find(kBegin)) {
    text.remove_prefix(at + kBegin.size());
    const absl::string_view body = text.substr(0, text.find('-'));
    if (absl::StartsWith(text.substr(body.size()), kEnd)) {
      absl::StrAppend(&found, kBegin, body, kEnd, "\n");
    }
  }
  return found;
}

absl::StatusOr<std::string> SystemCertificates(const PathChecker& checker) {
  constexpr char kWhat[] = "system's certificates";
  for (const char* path : kSystemBundles) {
    const Resolved file = checker.host().Resolve(path);
    if (!file.is_file()) continue;
    RETURN_IF_ERROR(checker.CheckLinks(file, kWhat));
    ASSIGN_OR_RETURN(const std::string text, checker.Read(file, kWhat));
    return Certificates(text);
  }
  return "";
}

std::string NoProxy(const Network& network) {
  // A server that listens on every address prints the fourth as its own.
  Strings hosts = {"localhost", "127.0.0.1", "::1", "0.0.0.0"};
  for (const HostRule& rule : AllowedOrAsked(network)) {
    if (!rule.wildcard && rule.prefix_bits < 0) std::erase(hosts, rule.host);
  }
  return absl::StrJoin(hosts, ",");
}

absl::Status CheckPublication(const Access& access, const Publication& one) {
  const Profile& profile = access.profile;
  if (one.port < 1 || one.port > UINT16_MAX || one.host_port < 0 || one.host_port > UINT16_MAX) {
    return Refuse(reason::kInvalidRequest,
                  "a port to publish is out of range. Give one from 1 to 65535, or 0 for any free "
                  "port of the host.");
  }
  const auto refuse = [&](absl::string_view why) {
    return Refuse(reason::kPortNotAllowed, "profile ", Quoted(profile.name),
                  " may not publish port ", one.port, why);
  };
  const Network& network = profile.network;
  if (BackendOf(profile).remote || network.mode == Network::Mode::kHost) {
    return refuse(": its commands have their machine's own network. Connect to the port directly.");
  }
  if (access.restriction.hosts && access.restriction.hosts->empty())
    return refuse(": this run is narrowed to no network. Leave out --no-network.");
  if (one.port == kProxyPort) return refuse(", which is kept for the proxy. Use another.");
  if (absl::c_linear_search(network.local_ports, one.port)) {
    return refuse(", which network.local_ports brings in from the host. Use another.");
  }
  if (!MayPublish(network, one.port)) return refuse(". Add it to its network.publish.");
  // A port that the caller could not take by itself may be one that others trust.
  constexpr int kFirstUsersPort = 1024;
  const Caller& caller = access.caller;
  const bool could_take =
      caller.parent == nullptr && (caller.uid == 0 || one.host_port >= kFirstUsersPort);
  if (could_take || one.host_port == 0 || MayPublish(network, one.host_port))
    return absl::OkStatus();
  return refuse(absl::StrCat(" on the host's port ", one.host_port,
                             ". Give 0 for a free one, or one that network.publish has too."));
}

}  // namespace

absl::Status CheckPublications(const Access& access, const std::vector<Publication>& wanted) {
  if (wanted.size() > kMaxPublications) {
    return Refuse(reason::kLimitExceeded, "a request may publish ", kMaxPublications,
                  " ports. Ask for fewer.");
  }
  for (const Publication& one : wanted) RETURN_IF_ERROR(CheckPublication(access, one));
  return absl::OkStatus();
}

std::map<std::string, std::string> NetworkVariables(const Profile& profile) {
  if (profile.network.mode != Network::Mode::kProxy) return {};
  std::map<std::string, std::string> variables;
  // Node 22 warns of it, so it is only for containers whose connections may not be redirected.
  if (BackendOf(profile).has_image && Basename(profile.backend.engine) != "podman")
    variables["NODE_USE_ENV_PROXY"] = "1";
  const auto in_both_cases = [&variables](const char* name, const std::string& value) {
    variables[name] = variables[absl::AsciiStrToLower(name)] = value;
  };
  const std::string proxy = absl::StrCat("http://127.0.0.1:", kProxyPort);
  in_both_cases("HTTP_PROXY", proxy);
  in_both_cases("HTTPS_PROXY", proxy);
  in_both_cases("NO_PROXY", NoProxy(profile.network));
  if (HasAuthorities(profile)) {
    for (const char* name : kCertificateVariables) variables[name] = kAuthorities;
  }
  return variables;
}

absl::StatusOr<Mount> AuthoritiesFile(const Profile& profile, const PathChecker& checker) {
  constexpr char kKey[] = "network.ca_files";
  ASSIGN_OR_RETURN(std::string all, SystemCertificates(checker));
  for (const std::string& path : profile.network.ca_files) {
    ASSIGN_OR_RETURN(const Resolved file, checker.Source(path, kKey));
    ASSIGN_OR_RETURN(std::string text, checker.Read(file, kKey));
    const std::string certificates = Certificates(text);
    explicit_bzero(text.data(), text.size());
    if (certificates.empty()) {
      return Refuse(reason::kSourceUnavailable, checker.who(), " cannot use ", Printable(path),
                    " (", kKey,
                    "): it holds no certificate in PEM. Convert one in DER with `openssl ",
                    "x509 -inform der`.");
    }
    all += certificates;
  }
  return FileMount(kAuthorities, std::move(all));
}

Mount AuthoritiesAt(std::string target, std::string content) {
  Mount copy = FileMount(std::move(target), std::move(content));
  copy.source = kAuthorities;
  return copy;
}

std::string SshProxyConfig(const Profile& profile) {
  std::set<std::string> opened;  // Of the host's loopback.
  const auto note = [&opened](const std::string& name) {
    if (IsLocalhost(name) || name.starts_with("127.")) opened.insert(name);
  };
  for (const HostRule& rule : AllowedOrAsked(profile.network)) {
    if (!rule.wildcard) note(rule.host);
  }
  for (const Login& login : AgentLogins(profile)) note(login.host);
  // No ProxyUseFdpass: ssh would apply it to a ProxyCommand of the user's own, and break that.
  const auto through_proxy = [](const std::string& hosts) {
    return absl::StrCat("Match host ", hosts, "\n  ProxyCommand ", kConnectProgram, " '%h' %p\n");
  };
  return absl::StrCat(kSshConfigStart,
                      opened.empty() ? "" : through_proxy(absl::StrJoin(opened, ",")),
                      through_proxy("*,!localhost,!127.*,!::1"), "Match all\n");
}

}  // namespace spawnd::policy
