#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "helpers/proxy/text/message.h"

// AWS's Signature Version 4.
namespace spawnd::proxy {

struct Lease {
  std::string key_id;
  std::string secret_key;
  std::string session_token;  // May be empty.
  absl::Time end = absl::InfiniteFuture();
};

// What a credential_process prints. Throws a Refusal that quotes none of it.
Lease ReadLease(absl::string_view text);

// What a client says of its own signature.
struct Signing {
  std::string key_id;
  std::string time;
  std::string region;
  std::string service;
  std::vector<std::string> headers;
  std::string payload;  // Its hash or a word for none. Empty if that is left to the server.
};

// Throws a Refusal that names the fix, if the request cannot be signed again.
Signing ReadSigning(const Head& request);

// Replaces the request's credentials, and returns the signature. `signing.payload` is set.
std::string Sign(Head& request, const Signing& signing, const Lease& lease);

// Whether the reply would hold keys of AWS's own, with which a worker would need no proxy.
bool AsksForKeys(const Head& request, const Signing& signing, absl::string_view body);

}  // namespace spawnd::proxy
