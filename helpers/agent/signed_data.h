#pragma once

#include <optional>

#include "base/ssh/key.h"

// The two things that the filter signs. Nothing parses as both: read as a login's first length,
// "SSHS" is far over the limit on a message. The results point into `data`.
namespace spawnd::gates {

// RFC 4252 section 7, or OpenSSH's host-bound form of it.
struct LoginData {
  absl::string_view session_id;
  absl::string_view user;
  SshKey key;
  std::optional<absl::string_view> host_key;  // Set if it is host-bound.
};

std::optional<LoginData> ParseLogin(absl::string_view data);

// The namespace of the data that PROTOCOL.sshsig signs.
std::optional<absl::string_view> ParseSshsig(absl::string_view data);

// Whether it has the size of a key exchange's hash, from SHA-1 to SHA-512.
inline bool IsSessionId(absl::string_view id) { return id.size() >= 20 && id.size() <= 64; }

}  // namespace spawnd::gates
