#pragma once

#include "policy/review/questions.h"

// What a profile can do with a placeholder.
namespace spawnd::policy {

// For a person: each thing that its rules allow, or that anything is, at its hosts.
Strings UsesOf(const SecretSource& secret);

// "METHOD HOST[:PORT]/PATH", over TLS, by the proxy's own functions.
absl::StatusOr<Answer> AskRequest(const Profile& profile, const std::string& text);

}  // namespace spawnd::policy
