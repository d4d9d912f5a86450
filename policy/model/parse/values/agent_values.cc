// Readers for the ssh_agent table.

#include <arpa/inet.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "policy/model/parse/values/values.h"

namespace spawnd::policy {
namespace {

constexpr size_t kFingerprintDigits = 43;

bool IsFingerprint(absl::string_view text) {
  return absl::ConsumePrefix(&text, "SHA256:") && text.size() == kFingerprintDigits &&
         IsWord(text, "+/");
}

// Each of these takes its part from the front of `text`. False if that is malformed.
bool TakeUser(absl::string_view& text, std::string& user) {
  const size_t at = text.rfind('@');
  if (at == absl::string_view::npos) return true;
  user = std::string(text.substr(0, at));
  text.remove_prefix(at + 1);
  return IsWord(user, "._-+@$\\");
}

bool TakeHost(absl::string_view& text, std::string& host) {
  const bool bracketed = absl::ConsumePrefix(&text, "[");
  host = absl::AsciiStrToLower(text.substr(0, text.find(bracketed ? ']' : ':')));
  text.remove_prefix(host.size());
  if (!bracketed) return IsWord(host, "._-");
  in6_addr address;
  return absl::ConsumePrefix(&text, "]") && inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool TakePort(absl::string_view& text, int& port) {
  return text.empty() || (absl::ConsumePrefix(&text, ":") && ParsePort(text, port));
}

}  // namespace

// A bad mode refuses the policy. Guess what was meant, so as not to blame other keys as well.
SshAgent::Mode AgentMode(const Value& value, const Reading& reading) {
  using Mode = SshAgent::Mode;
  if (const std::optional<int> mode = Choice(value, kAgentModes)) return static_cast<Mode>(*mode);
  return reading.table.Find("keys") ? Mode::kFilter : Mode::kForward;
}

void ReadAgentKeys(const Value& list, SshAgent& agent) {
  agent.fingerprints.clear();
  agent.key_files.clear();
  for (const Value& item : list.Items()) {
    const std::optional<std::string> text = item.String();
    if (!text) continue;
    if (IsFingerprint(*text)) {
      agent.fingerprints.push_back(*text);
    } else if (absl::StartsWithIgnoreCase(*text, "SHA256:")) {
      item.Fail(R"(a fingerprint is "SHA256:" and 43 base64 digits; copy it from `ssh-add -l`)");
    } else if (absl::StartsWithIgnoreCase(*text, "MD5:")) {
      item.Fail("an MD5 fingerprint can be forged; use the one from `ssh-add -l -E sha256`");
    } else if (absl::StrContains(*text, " AAAA") || absl::StartsWith(*text, "-----BEGIN")) {
      item.Fail("this is a key itself; give its fingerprint or the path of its .pub file");
    } else if (const std::optional<std::string> path = HostPath(item)) {
      agent.key_files.push_back(*path);
    }
  }
}

std::optional<Login> AgentLogin(const Value& value) {
  const std::optional<std::string> text = value.String();
  if (!text) return std::nullopt;
  if (text->find_first_of("*?") != std::string::npos) {
    return value.Fail(R"(there are no wildcards here; list each host, or leave out "hosts")");
  }
  if (absl::StrContains(*text, '/')) {
    return value.Fail(R"(expected [USER@]HOST[:PORT], not a URL or path: as in "git@github.com")");
  }
  Login login;
  absl::string_view rest = *text;
  if (!TakeUser(rest, login.user) || !TakeHost(rest, login.host) || !TakePort(rest, login.port)) {
    return value.Fail(
        "expected [USER@]HOST[:PORT], with a port from 1 to 65535 and only an IPv6 address in "
        R"(brackets: as in "git@github.com" or "[::1]:2222")");
  }
  return login;
}

std::optional<std::string> SignatureNamespace(const Value& value) {
  std::optional<std::string> name = NonEmptyString(value);
  if (name && absl::StrContains(*name, '*')) {
    return value.Fail(R"(there are no wildcards here; list each namespace, such as "git")");
  }
  return name;
}

}  // namespace spawnd::policy
