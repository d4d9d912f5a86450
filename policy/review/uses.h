#pragma once

#include "policy/requests/scope.h"
#include "policy/review/questions.h"

// What a profile can do with a placeholder.
namespace spawnd::policy {

// For a person: each thing that its rules allow, or that anything is, at its hosts.
Strings UsesOf(const SecretSource& secret);
// Those that it allows only with approval.
Strings AskedUsesOf(const SecretSource& secret);

requests::Scope ScopeOf(const SecretSource& secret);

// "METHOD HOST[:PORT]/PATH", over TLS, by the proxy's own functions.
absl::StatusOr<Answer> AskRequest(const Profile& profile, const std::string& text);

}  // namespace spawnd::policy
