#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

// Where a request wants to go. Whether it may is for the broker to judge.
namespace spawnd::proxy {

struct Endpoint {
  // In lower case, with no brackets.
  std::string host;
  int port = 0;

  // Whether the two differ at most by a final dot, or in the spelling of an IPv6 address.
  bool Is(const Endpoint& other) const;
  // Without the port if that is `default_port`.
  std::string ToString(int default_port = 0) const;
};

struct Url {
  bool https = false;
  Endpoint endpoint;
  // The path and query, starting with "/".
  std::string path;
};

// HOST[:PORT] or [IPV6][:PORT]. The port is needed if `default_port` is 0.
std::optional<Endpoint> SplitAuthority(absl::string_view text, int default_port);

// An http:// or https:// URL with no user in it.
std::optional<Url> SplitUrl(absl::string_view text);

}  // namespace spawnd::proxy
