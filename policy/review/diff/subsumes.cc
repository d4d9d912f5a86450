#include "policy/review/diff/subsumes.h"

#include "absl/algorithm/container.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/commands.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

bool Meet(const std::string& a, const std::string& b) {
  if (a.find('*') == std::string::npos) return GlobMatches(b, a);
  if (b.find('*') == std::string::npos) return GlobMatches(a, b);
  // A long enough name holds the middle parts of both.
  const size_t head = std::min(a.find('*'), b.find('*'));
  const size_t tail = std::min(a.size() - a.rfind('*'), b.size() - b.rfind('*')) - 1;
  return a.starts_with(b.substr(0, head)) && a.ends_with(b.substr(b.size() - tail));
}

}  // namespace

// Read as a name, a "*" is matched by nothing but another, which would take any text in its place.
bool CoversGlob(const Strings& globs, const std::string& glob) {
  return AnyGlobMatches(globs, glob);
}

bool MeetsGlob(const Strings& globs, const std::string& glob) {
  return absl::c_any_of(globs, [&glob](const std::string& other) { return Meet(other, glob); });
}

// Likewise: no policy holds this byte, and only "..." takes a word that starts with "-".
bool CoversCommand(const Profile& profile, const Strings& pattern) {
  Strings argv = pattern;
  for (std::string& word : argv) {
    if (word == "*") word = "\xff";
    if (word == "...") word = "-\xff";
  }
  return CheckCommand(profile, argv).ok();
}

bool CoversPath(const Strings& directories, const std::string& path) {
  return absl::c_any_of(directories, [&](const std::string& dir) { return IsWithin(path, dir); });
}

bool CoversPorts(std::vector<PortRange> ranges, PortRange range) {
  absl::c_sort(ranges, [](const PortRange& a, const PortRange& b) { return a.first < b.first; });
  for (const PortRange& each : ranges) {
    if (each.first <= range.first) range.first = std::max(range.first, each.last + 1);
  }
  return range.first > range.last;
}

bool CoversRoute(const std::vector<HostRule>& allow, const HostRule& rule) {
  const auto opens = [&](int port) { return Opens(allow, {rule.host, rule.wildcard, port}); };
  return rule.port == 0 ? opens(80) && opens(443) : opens(rule.port);
}

bool CoversHost(const std::vector<HostRule>& hosts, const HostRule& rule) {
  return absl::c_any_of(hosts, [&rule](const HostRule& each) {
    return NamesHosts(each, rule) && (each.port == 0 || each.port == rule.port);
  });
}

bool CoversLogin(const std::vector<Login>& logins, const Login& login) {
  return absl::c_any_of(logins, [&login](const Login& each) {
    return each.host == login.host && each.port == login.port &&
           (each.user.empty() || each.user == login.user);
  });
}

}  // namespace spawnd::policy
