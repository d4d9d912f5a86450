#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

// All that the gate asks of OpenSSL. Keys and signatures are in SSH's wire format.
namespace spawnd::gates {

// Call it before the process gives up its files. It reads no configuration.
absl::Status StartCrypto();

// Takes Ed25519, ECDSA, and RSA with SHA-2. Any other signature is false.
bool Verify(absl::string_view plain_key, absl::string_view signature, absl::string_view data);

}  // namespace spawnd::gates
