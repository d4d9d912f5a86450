#include <unistd.h>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/routes.h"
#include "policy/review/checks/checks.h"

namespace spawnd::policy {
namespace {

// Besides kCertificateVariables, these name a file to read, whether or not it exists here.
constexpr const char* kInputVariables[] = {
    "SSL_CERT_DIR",    "KUBECONFIG",        "NETRC",
    "PIP_CONFIG_FILE", "GIT_CONFIG_GLOBAL", "GOOGLE_APPLICATION_CREDENTIALS",
    "AWS_CONFIG_FILE", "PGPASSFILE",        "AWS_SHARED_CREDENTIALS_FILE"};

bool NamesFile(const Review& review, const std::string& name, const std::string& value) {
  if (!value.starts_with('/') || value.find_first_of(":\n") != std::string::npos) return false;
  return absl::c_linear_search(kCertificateVariables, name) ||
         absl::c_linear_search(kInputVariables, name) ||
         (name != "_" && !review.offline() && review.host().Resolve(value).is_file());
}

// Under some request.
bool CanSee(const Access& access, const std::string& path) {
  const Profile& profile = access.profile;
  const auto holds = [&path](const std::string& directory) { return IsWithin(path, directory); };
  const auto grants = [&holds](const Grant& grant) { return holds(grant.to); };
  if (holds("/etc/spawnd") || absl::c_any_of(profile.filesystem.hide, holds)) return false;
  const Strings always = {"/usr",   "/etc",  "/bin", "/sbin",       "/lib",
                          "/lib64", "/proc", "/dev", kRunDirectory, access.home};
  return absl::c_any_of(always, holds) || absl::c_any_of(profile.workspace.roots, holds) ||
         absl::c_any_of(profile.env.path, holds) ||
         absl::c_any_of(profile.filesystem.read, grants) ||
         absl::c_any_of(profile.filesystem.write, grants);
}

// This process's environment stands for the broker's.
std::map<std::string, std::string> OwnFileVariables(const Review& review) {
  std::map<std::string, std::string> found;
  for (char** entry = environ; !review.offline() && *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    if (NamesFile(review, variable.first, variable.second)) found.insert(variable);
  }
  return found;
}

}  // namespace

void CheckNamedFiles(const Review& review, Findings& findings) {
  const std::map<std::string, std::string> own = OwnFileVariables(review);
  for (const auto& entry : review.profiles()) {
    const Access& access = entry.second;
    const Profile& profile = access.profile;
    // An image or another machine has files of its own.
    if (!BackendOf(profile).uses_launcher) continue;
    const auto check = [&](const std::string& key, const std::string& name,
                           const std::string& value) {
      std::string path = NormalizePath(value);
      if (InBase(path) && CanSee(access, path)) path = review.host().Resolve(path).path;
      if (CanSee(access, path) || AnyGlobMatches(profile.env.unset, name)) return;
      findings.Add("invisible-file", profile, key, name,
                   absl::StrCat(Who(profile), " gets ", name, ", but its sandbox cannot see ", path,
                                ", which that names."));
    };
    for (const auto& [name, value] : profile.env.set) {
      if (NamesFile(review, name, value)) check("env.set." + name, name, value);
    }
    if (review.offline() && !profile.env.inherit.empty()) {
      review.Skip("the values of inherited variables: offline");
    }
    for (const auto& [name, value] : own) {
      const bool replaced =
          name == kAgentVariable ||
          (HasAuthorities(profile) && absl::c_linear_search(kCertificateVariables, name) &&
           !absl::c_linear_search(profile.env.inherit, name));
      if (!replaced && AnyGlobMatches(profile.env.inherit, name) && IsLeftOpen(profile, name)) {
        check("env.inherit", name, value);
      }
    }
  }
}

}  // namespace spawnd::policy
