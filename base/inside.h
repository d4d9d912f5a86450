#pragma once

#include <string>

// Where spawnd's own sockets and files are inside a sandbox.

namespace spawnd {

inline constexpr char kRunDirectory[] = "/run/spawnd";
inline constexpr char kBrokerSocket[] = "/run/spawnd/broker.sock";
inline constexpr char kProgramDirectory[] = "/run/spawnd/bin";
inline constexpr char kAgentSocket[] = "/run/spawnd/agent.sock";
// The profile's private copies of git's settings and hooks.
inline constexpr char kGitView[] = "/run/spawnd/git";
// What the worker gets of the user's own git settings.
inline constexpr char kGitSettings[] = "/run/spawnd/git-settings";
// The proxy itself answers requests for this name, which come from git's credential helper.
inline constexpr char kGitCredentialHost[] = "git-credential.spawnd.invalid";
// The files of secrets that have `as_file`. As an entry of SandboxSpec.listen, it gets the broker a
// descriptor through which it can write there.
inline constexpr char kSecretFiles[] = "/run/spawnd/secrets";

// The authorities that the proxy and the worker trust, in PEM, if the profile has placeholders or
// authorities of its own. With placeholders, the broker adds the sandbox's to the worker's copy.
inline constexpr char kAuthorities[] = "/run/spawnd/ca-certificates.crt";
// On the sandbox's loopback, above the kernel's usual range for outgoing connections.
inline constexpr int kProxyPort = 61080;
// The first byte of the addresses that stand for names there. No host on the internet has one, yet
// programs that refuse private addresses take it for public.
inline constexpr int kNamesNetwork = 28;

// Entries of SandboxSpec.listen that are not paths. A socket stays in the network that it was made
// in, whoever holds it.

inline constexpr char kTcpPrefix[] = "tcp:";
inline std::string LoopbackPort(int port) { return kTcpPrefix + std::to_string(port); }

// Unbound: a UDP socket for the DNS server, and netlink sockets for routes and for nftables.
inline constexpr char kResolverSocket[] = "resolver";
inline constexpr char kRouteSocket[] = "routes";
inline constexpr char kFilterSocket[] = "filter";

// Only with a persistent init. It answers each empty frame with one that carries a new TCP socket
// for each of IPv4 and IPv6, as far as it can make them.
inline constexpr char kSocketSource[] = "sockets";

}  // namespace spawnd
