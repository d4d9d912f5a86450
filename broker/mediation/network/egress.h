#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "policy/model/policy.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// The payload of a refusal that is for a name's address.
inline constexpr char kRefusedAddress[] = "spawnd/address";

// The addresses of a name.
using Resolver = absl::FunctionRef<absl::StatusOr<policy::Strings>(const std::string& name)>;
// A connection to one of the addresses.
using Dialler = absl::FunctionRef<absl::StatusOr<UniqueFd>(const policy::Strings&, int port)>;

// Returns the host in its canonical form, if the profile's proxy may go there. Like the next
// function, it refuses with PermissionDenied and a reason of helpers/proxy/proxy.proto.
absl::StatusOr<std::string> JudgeDestination(const policy::Profile& profile,
                                             const std::string& host, int port);

// Whether the destination is one of network.local_ports, which no upstream proxy could reach.
bool IsLocalPort(const policy::Profile& profile, const std::string& host, int port);

// Whether it is port 80 of a name, and open only through an entry that gives no port.
bool IsOnlyForHttp(const policy::Profile& profile, const std::string& host, int port);

// Whether it is open only through "*", which opens fewer of a name's addresses than its own entry.
bool IsOnlyByAnyName(const policy::Profile& profile, const std::string& host, int port);

// Judges the destination before any look-up, and dials only addresses that it has judged too. With
// an upstream proxy it dials that instead, and leaves the look-up to it.
absl::StatusOr<UniqueFd> DialOut(const policy::Profile& profile, const std::string& host, int port,
                                 Resolver resolve, Dialler dial);

}  // namespace spawnd::broker
