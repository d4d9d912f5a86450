#pragma once

#include <string>
#include <string_view>

// What a worker holds in place of a credential. The broker and the proxy both make them.
namespace spawnd {

// A placeholder ends in an id of this many hexadecimal digits.
inline constexpr size_t kPlaceholderIdDigits = 30;
// For a secret that has `from_caller`, this many are its sandbox's, and the rest its spawn's.
inline constexpr size_t kSandboxIdDigits = 22;
inline constexpr size_t kSpawnIdBytes = (kPlaceholderIdDigits - kSandboxIdDigits) / 2;
// Before the id: this, or else a public prefix or a JWT's claims and then the mark.
inline constexpr std::string_view kPlainPlaceholder = "spawnd-placeholder-";
inline constexpr std::string_view kPlaceholderMark = "spawnd";
// {"alg":"RS256","typ":"JWT"}
inline constexpr std::string_view kPlaceholderJwtHead = "eyJhbGciOiJSUzI1NiIsInR5cCI6IkpXVCJ9.";
// A made-up AWS access key id starts with this.
inline constexpr std::string_view kAwsKeyMark = "AKIASPAWND";

// Each comes before any that it starts with.
inline constexpr std::string_view kPublicPrefixes[] = {
    "sk-ant-api03-", "sk-ant-oat01-", "sk-ant-ort01-", "sk-ant-admin01-",
    "sk-ant-",       "sk-proj-",      "sk-svcacct-",   "sk-or-v1-",
    "sk-",           "sk_live_",      "sk_test_",      "rk_live_",
    "ghp_",          "gho_",          "ghs_",          "ghu_",
    "ghr_",          "github_pat_",   "glpat-",        "xoxb-",
    "xoxp-",         "xapp-",         "AIza",          "ya29.",
    "hf_",           "npm_",          "pypi-",         "gsk_",
    "xai-",          "dckr_pat_",     "lin_api_"};

// The start of `value` that is no secret: one of those prefixes, or all of a JWT but its signature.
std::string_view PublicPart(std::string_view value);

// It keeps the prefix or the claims of `value`, and nothing else.
std::string MakePlaceholder(std::string_view value, std::string_view id);
std::string MakeAwsKeyId(std::string_view id);

// Whether `text` ends as MakePlaceholder()'s results do.
bool IsPlaceholderText(std::string_view text);

}  // namespace spawnd
