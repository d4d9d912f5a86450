#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "policy/model/policy.h"

namespace spawnd::policy {

// Guesses at what is a credential. No grant of access rests on them.

// Such as GH_TOKEN or AWS_SECRET_ACCESS_KEY, but not TOKENIZERS_PARALLELISM or SSH_KEY_PATH.
bool IsCredentialName(absl::string_view name);

// Whether two profiles with this source may get different values. A login is one profile's, and
// any command but a well-known store's may go by $SPAWND_PROFILE.
bool MayDependOnProfile(const SecretSource& secret);

// Whether its command is a well-known store's with no credential in it, as is `pass show github`.
bool NamesAnEntry(const SecretSource& secret);

// Whether `text` holds a token of a well-known kind, a long random word, a private key, or a URL
// with a password.
bool HoldsToken(absl::string_view text);

// For an entry of env.set.
bool IsLiteralCredential(absl::string_view name, absl::string_view value);

// `words` as a report may show them. A token, or the value of an option such as --password, is
// "[secret]".
Strings WithoutTokens(const Strings& words);

// The same for a comment or a message, of which all else stays.
std::string BlankTokens(absl::string_view text);

// The same for a label's value, but a commit, a trace id or a run's id stays, unless `key` names a
// credential.
std::string BlankLabel(const std::string& key, const std::string& value);

// For the audit log. A script among `words` loses only its tokens, or one of them would hide all
// that it does.
Strings BlankCommand(const Strings& words);

inline constexpr char kBlank[] = "[secret]";

}  // namespace spawnd::policy
