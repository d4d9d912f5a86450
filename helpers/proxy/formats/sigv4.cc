#include "helpers/proxy/formats/sigv4.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <re2/re2.h>

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/digest/digest.h"
#include "helpers/proxy/formats/json.h"
#include "policy/requests/url.h"

namespace spawnd::proxy {
namespace {

constexpr char kAlgorithm[] = "AWS4-HMAC-SHA256";

[[noreturn]] void Unsignable(absl::string_view why) {
  throw Refusal(403, absl::StrCat("the proxy cannot sign this request for AWS: ", why),
                "CANNOT_SIGN");
}

std::string OnlyValue(const Head& request, absl::string_view name) {
  const std::vector<std::string> values = ValuesOf(request.fields, name);
  if (values.size() > 1) Unsignable(absl::StrCat("it has ", name, " twice. Send it once."));
  return values.empty() ? "" : values[0];
}

std::string HmacSha256(const std::string& key, absl::string_view text) {
  std::string mac(32, '\0');
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const uint8_t*>(text.data()), text.size(),
           reinterpret_cast<uint8_t*>(mac.data()), nullptr) == nullptr) {
    throw Refusal(502, "OpenSSL cannot compute a signature.");
  }
  return mac;
}

bool IsS3(const Signing& signing) {
  return signing.service.starts_with("s3") && signing.service != "s3tables" &&
         signing.service != "s3vectors";
}

// S3 encodes a path once. The other services encode it again, as it came.
std::string CanonicalPath(const Head& request, const Signing& signing) {
  const absl::string_view path = requests::PathOf(request.target);
  return requests::PercentEncoded(
      IsS3(signing) ? requests::PercentDecoded(path) : std::string(path), "/");
}

std::string CanonicalQuery(const Head& request) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const requests::Parameter& one : requests::ParametersOf(requests::QueryOf(request.target)))
    pairs.emplace_back(requests::PercentEncoded(one.name), requests::PercentEncoded(one.value));
  absl::c_sort(pairs);
  return absl::StrJoin(pairs, "&", absl::PairFormatter("="));
}

// By name, each as it will be sent.
std::map<std::string, std::string> CanonicalHeaders(const Head& request, const Signing& signing) {
  Fields fields = request.fields;
  if (request.length) fields.push_back({"Content-Length", absl::StrCat(*request.length)});
  if (request.chunked) fields.push_back({"Transfer-Encoding", "chunked"});
  std::map<std::string, std::string> headers;
  for (const Field& field : fields) {
    const std::string name = absl::AsciiStrToLower(field.name);
    const bool wanted = name == "host" || name.starts_with("x-amz-") ||
                        absl::c_linear_search(signing.headers, name);
    if (!wanted || name == "authorization") continue;
    const auto [entry, is_new] = headers.try_emplace(name);
    absl::StrAppend(
        &entry->second, is_new ? "" : ",",
        absl::StrJoin(absl::StrSplit(field.value, absl::ByAnyChar(" \t"), absl::SkipEmpty()), " "));
  }
  return headers;
}

}  // namespace

Lease ReadLease(absl::string_view text) {
  const Json json = ParseJson(text).value_or(Json());
  Lease lease = {TextOf(json, "AccessKeyId"), TextOf(json, "SecretAccessKey"),
                 TextOf(json, "SessionToken")};
  const char* fault = nullptr;
  if (!Member(json, "Expiration").is_null() &&
      !absl::ParseTime(absl::RFC3339_full, TextOf(json, "Expiration"), absl::UTCTimeZone(),
                       &lease.end, nullptr))
    fault = "an Expiration that is no time with a zone";
  if (lease.key_id.empty() || lease.secret_key.empty())
    fault = "no AccessKeyId and SecretAccessKey";
  if (!absl::c_all_of(lease.key_id + lease.session_token, absl::ascii_isgraph))
    fault = "a space or control character in a key";
  if (Member(json, "Version") != 1) fault = "no JSON with \"Version\": 1";
  if (fault == nullptr) return lease;
  throw Refusal(502,
                absl::StrCat("aws.command printed ", fault,
                             ". It must print what a credential_process does."),
                "SOURCE_UNAVAILABLE");
}

Signing ReadSigning(const Head& request) {
  static const RE2* const form = new RE2(
      R"(AWS4-HMAC-SHA256 Credential=(\w+)/(\d{8})/([\w-]*)/([\w.-]+)/aws4_request, ?SignedHeaders=([^\s,]+), ?Signature=[0-9a-f]{64})");
  static const RE2* const time = new RE2(R"(\d{8}T\d{6}Z)");
  static const RE2* const payload =
      new RE2("|[0-9a-f]{64}|UNSIGNED-PAYLOAD|STREAMING-UNSIGNED-PAYLOAD-TRAILER");
  const std::string authorization = OnlyValue(request, "Authorization");
  for (const requests::Parameter& one : requests::ParametersOf(requests::QueryOf(request.target))) {
    if (one.name == "X-Amz-Credential" || one.name == "AWSAccessKeyId")
      Unsignable(
          "it is a presigned URL, which the made-up key cannot make valid. Make the request itself "
          "with the SDK or the aws command.");
  }
  if (absl::StartsWith(authorization, "AWS4-ECDSA"))
    Unsignable("it is signed with SigV4A. Use a regional endpoint.");
  Signing signing = {.time = OnlyValue(request, "X-Amz-Date"),
                     .payload = OnlyValue(request, "X-Amz-Content-SHA256")};
  std::string day, headers;
  if (!RE2::FullMatch(authorization, *form, &signing.key_id, &day, &signing.region,
                      &signing.service, &headers))
    Unsignable("its Authorization is not Signature Version 4's. Set the client to use that.");
  if (!RE2::FullMatch(signing.time, *time) || !signing.time.starts_with(day))
    Unsignable("it has no X-Amz-Date on its signature's day. Send one.");
  if (!RE2::FullMatch(signing.payload, *payload))
    Unsignable(
        "each chunk or event of its body has a signature of its own. Turn the client's chunked or "
        "payload signing off.");
  const std::string path = absl::StrCat(requests::PathOf(request.target), "/");
  if (!IsS3(signing) && (absl::StrContains(path, "/./") || absl::StrContains(path, "/../") ||
                         absl::StrContains(requests::PathOf(request.target), "//")))
    Unsignable("its path has an empty or dotted segment. Remove that.");
  signing.headers = absl::StrSplit(absl::AsciiStrToLower(headers), ';');
  return signing;
}

std::string Sign(Head& request, const Signing& signing, const Lease& lease) {
  Remove(request.fields, "Authorization");
  Remove(request.fields, "X-Amz-Security-Token");
  if (!lease.session_token.empty())
    request.fields.push_back({"X-Amz-Security-Token", lease.session_token});
  std::string lines, names;
  for (const auto& [name, value] : CanonicalHeaders(request, signing)) {
    absl::StrAppend(&lines, name, ":", value, "\n");
    absl::StrAppend(&names, names.empty() ? "" : ";", name);
  }
  const std::string canonical =
      absl::StrJoin({request.method, CanonicalPath(request, signing), CanonicalQuery(request),
                     lines, names, signing.payload},
                    "\n");
  const std::vector<std::string> steps = {signing.time.substr(0, 8), signing.region,
                                          signing.service, "aws4_request"};
  const std::string scope = absl::StrJoin(steps, "/");
  std::string key = "AWS4" + lease.secret_key;
  for (const std::string& step : steps) key = HmacSha256(key, step);
  std::string signature = absl::BytesToHexString(HmacSha256(
      key, absl::StrCat(kAlgorithm, "\n", signing.time, "\n", scope, "\n", Sha256Hex(canonical))));
  request.fields.push_back(
      {"Authorization", absl::StrCat(kAlgorithm, " Credential=", lease.key_id, "/", scope,
                                     ", SignedHeaders=", names, ", Signature=", signature)});
  return signature;
}

bool AsksForKeys(const Head& request, const Signing& signing, absl::string_view body) {
  if (signing.service != "sts" && signing.service != "iam") return false;
  const bool sts = signing.service == "sts";
  bool named = false;
  for (const absl::string_view text : {requests::QueryOf(request.target), body}) {
    for (const requests::Parameter& one : requests::ParametersOf(text, "&;")) {
      if (requests::Folded(one.name) != "action") continue;
      const std::string action = requests::Folded(one.value);
      if (sts ? action != "getcalleridentity" && action != "decodeauthorizationmessage" &&
                    action != "getaccesskeyinfo"
              : action == "createaccesskey")
        return true;
      named = true;
    }
  }
  // Another of AWS's protocols may name one, and so may the body once it is decoded.
  return !named || !ValuesOf(request.fields, "Content-Encoding").empty() ||
         !ValuesOf(request.fields, "X-Amz-Target").empty();
}

}  // namespace spawnd::proxy
