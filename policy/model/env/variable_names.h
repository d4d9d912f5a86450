#pragma once

#include "absl/strings/string_view.h"

namespace spawnd::policy {

// Only `ssh_agent` may give or take this variable.
inline constexpr char kAgentVariable[] = "SSH_AUTH_SOCK";

// spawnd decides these in proxy mode. It leaves ALL_PROXY out, which programs take for SOCKS.
inline constexpr const char* kProxyVariables[] = {
    "HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy",       "NO_PROXY",
    "no_proxy",   "ALL_PROXY",  "all_proxy",   "NODE_USE_ENV_PROXY"};

// And these, if the sandbox has a file of authorities.
inline constexpr const char* kCertificateVariables[] = {
    "SSL_CERT_FILE",       "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",      "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS", "PIP_CERT",
    "CARGO_HTTP_CAINFO",   "AWS_CA_BUNDLE",
    "npm_config_cafile",   "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"};

inline constexpr char kVariableNameRule[] =
    "a variable's name is letters, digits and \"_\", and does not start with a digit";

bool IsVariableName(absl::string_view name);

}  // namespace spawnd::policy
