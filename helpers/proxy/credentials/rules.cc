#include "helpers/proxy/credentials/rules.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "helpers/proxy/formats/ambiguity.h"
#include "helpers/proxy/formats/git.h"
#include "helpers/proxy/formats/graphql.h"
#include "helpers/proxy/text/placeholders.h"

namespace spawnd::proxy {
namespace {

using requests::Verdict;

// Of one push. Its other refs are only said not to have been sent.
constexpr size_t kMostReasons = 64;

std::string Explained(const Credential& credential, const Verdict& verdict, bool of_ref = false) {
  const std::string key = absl::StrCat(credential.entry.table(), ".", verdict.key);
  const std::string fix =
      verdict.entry.empty() ? "No rule can allow that, so send it plainly."
      : of_ref ? absl::StrCat("Add \"", verdict.entry, "\" to that repository's list in ", key, ".")
               : absl::StrCat("Add \"", verdict.entry, "\" to its ", key, ".");
  return WithoutPlaceholders(
      absl::StrCat(credential.label(), " may not be used ", verdict.why, ". ", fix));
}

Refusal Outside(const Credential& credential, const Verdict& verdict) {
  return {403, Explained(credential, verdict), "REQUEST_NOT_ALLOWED"};
}

}  // namespace

requests::Request ToJudge(const Head& head, const Endpoint& endpoint) {
  return {head.upgrade && head.method == "GET" ? requests::kWebSocket : head.method, endpoint.host,
          endpoint.port, head.target};
}

std::string WithoutPlaceholders(absl::string_view text) {
  return Swapped(text, [](const std::string&) { return "*"; });
}

Task<std::string> RuleCheck::WholeBody(const char* what) {
  // A server that ignores the coding would read other words in the same bytes.
  if (Decoder::For(head_.fields, 415) != nullptr)
    throw Refusal(415, absl::StrCat("the proxy takes ", what, " only uncompressed."));
  co_await body_.Read(kMaxReadBytes);
  if (body_.done() && body_.bytes().size() <= kMaxReadBytes) co_return body_.bytes();
  throw Refusal(
      413, absl::StrCat("the proxy reads ", what,
                        " whole, and this one is over its limit of 1 MiB. Send less at once."));
}

Task<> RuleCheck::CheckPush(const Credential& credential) {
  // Git ignores any other coding. A server that ignores this one finds no packet at its start.
  const std::string coding = absl::StrJoin(ValuesOf(head_.fields, "Content-Encoding"), ",");
  co_await body_.Read(0);
  if (!coding.empty() &&
      ((coding != "gzip" && coding != "x-gzip") || !body_.bytes().starts_with('\x1f')))
    throw Refusal(415, "the proxy cannot read this push: it must be uncompressed, or in gzip.");
  std::optional<Push> push;
  for (size_t wanted = 0; !push; wanted = std::min(2 * body_.bytes().size(), kMaxReadBytes)) {
    co_await body_.Read(wanted);
    const std::string start = body_.Decoded(kMaxReadBytes);
    push = ReadPush(start);
    if (push) break;
    if (std::max(start.size(), body_.bytes().size()) > kMaxReadBytes)
      throw Refusal(
          413, "this push's list of refs is over the proxy's limit of 1 MiB. Push fewer at once.");
    if (body_.done())
      throw Refusal(400, "the proxy cannot read this push: it ends inside its list of refs.");
  }
  std::map<std::string, std::string> reasons;
  refs.clear();
  for (const Push::Update& update : push->updates) refs.push_back(update.ref);
  const std::set<std::string> refused = credential.scope.RefusedRefs(request_, refs);
  for (const Push::Update& update : push->updates) {
    if (reasons.size() == kMostReasons) break;
    if (update.deletes) {
      reasons[update.ref] =
          absl::StrCat(credential.label(), " may not be used to delete ", update.ref,
                       ". No rule allows a deletion, so do it outside the sandbox.");
    } else if (refused.contains(update.ref)) {
      if (!reasons.contains(update.ref))
        reasons[update.ref] =
            Explained(credential, credential.scope.JudgeRef(request_, update.ref), /*of_ref=*/true);
    } else if (push->merges) {
      reasons[update.ref] = absl::StrCat(credential.label(),
                                         " may not be used with a push option that merges into "
                                         "another branch. Leave that option out.");
    }
  }
  if (reasons.empty()) co_return;
  const std::string& message = reasons.begin()->second;
  if (!push->wants_report) throw Refusal(403, message, "REQUEST_NOT_ALLOWED");
  Head head = {.status = 200, .reason = "OK"};
  head.fields.push_back({"Content-Type", "application/x-git-receive-pack-result"});
  rejection = Rejection{{std::move(head), RejectionOf(*push, reasons)}, message};
}

Task<> RuleCheck::Check(const Credential& credential) {
  if (!credential.scope.limited()) co_return;
  if (const std::string unclear = WhatIsAmbiguousIn(head_); !unclear.empty()) {
    throw Outside(credential,
                  {.why = "for a request that servers read in different ways: " + unclear});
  }
  Verdict verdict = credential.scope.Judge(request_);
  if (verdict.kind == Verdict::kRefused) throw Outside(credential, verdict);
  // Or another interface could have a path that looks like git's.
  const std::string type = absl::StrJoin(ValuesOf(head_.fields, "Content-Type"), ",");
  if (verdict.key.starts_with("git.") && head_.method == "POST" &&
      !type.starts_with("application/x-git-") && !type.starts_with("application/vnd.git-lfs"))
    throw Outside(credential,
                  {.why = "for a request that has git's path, but not its Content-Type"});
  if (verdict.kind == Verdict::kPush) co_await CheckPush(credential);
  if (verdict.kind == Verdict::kLfsBatch) {
    const std::string batch = co_await WholeBody("a Git LFS batch");
    verdict = credential.scope.JudgeTransfer(request_, IsLfsUpload(batch));
    if (verdict.kind != Verdict::kAllowed) throw Outside(credential, verdict);
    lfs_batch = true;
  }
  if (verdict.kind == Verdict::kGraphql) {
    const std::string query = co_await WholeBody("a GraphQL request");
    if (const std::string other = WhyNotOnlyQueries(type, query); !other.empty()) {
      throw Refusal(
          403,
          WithoutPlaceholders(absl::StrCat(
              credential.label(), " may be used there only for GraphQL queries, and this has ",
              other, ". Use a call that a narrow rule can name: adding \"", verdict.entry, "\" to ",
              credential.entry.table(), ".requests would allow every mutation.")),
          "REQUEST_NOT_ALLOWED");
    }
  }
  if (verdict.any_method || !BodyWatch::IsNeeded(head_)) co_return;
  co_await body_.Read(kMaxReadBytes);
  BodyWatch(head_).Feed(body_.bytes(), body_.done());
  watch_body = !body_.done();
}

}  // namespace spawnd::proxy
