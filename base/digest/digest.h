#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace spawnd {

// With Nettle, which unlike OpenSSL adds nothing to a program's start. Each gives raw bytes.
std::string Sha256(absl::string_view bytes);
std::string Sha1(absl::string_view bytes);
std::string HmacSha1(absl::string_view key, absl::string_view bytes);

// In lower-case hexadecimal.
std::string Sha256Hex(absl::string_view bytes);

// As ssh-add shows it, for a key in SSH's wire format.
std::string SshFingerprint(absl::string_view key);

}  // namespace spawnd
