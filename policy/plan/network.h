#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/plan/context.h"
#include "policy/plan/paths/mount.h"
#include "policy/plan/paths/path_checker.h"

// What a sandbox is given so that ordinary programs find its proxy and trust its authorities.
namespace spawnd::policy {

inline constexpr char kResolverConfig[] = "nameserver 127.0.0.1\nsearch .\n";
inline constexpr char kConnectProgram[] = "/run/spawnd/bin/spawnd-connect";

inline constexpr const char* kSystemBundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Arch, Alpine
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",  // SUSE
    "/etc/ssl/cert.pem",
};

absl::Status CheckPublications(const Access& access, const std::vector<Publication>& wanted);

// For the base environment.
std::map<std::string, std::string> NetworkVariables(const Profile& profile);

// The file at kAuthorities, for a profile that HasAuthorities().
absl::StatusOr<Mount> AuthoritiesFile(const Profile& profile, const PathChecker& checker);

// The same certificates where programs look by themselves: in PEM, or in Java's format if the
// file's name is "cacerts".
Mount AuthoritiesAt(std::string target, std::string content);

// The start of the system's ssh configuration, in proxy mode.
std::string SshProxyConfig(const Profile& profile);
// Its first line, after which the broker adds the user's aliases.
inline constexpr absl::string_view kSshConfigStart =
    "# From spawnd: the only way out of this sandbox is its proxy.\n";

}  // namespace spawnd::policy
