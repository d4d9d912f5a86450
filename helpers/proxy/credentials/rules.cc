#include "helpers/proxy/credentials/rules.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/digest/digest.h"
#include "helpers/proxy/formats/ambiguity.h"
#include "helpers/proxy/formats/git.h"
#include "helpers/proxy/formats/graphql.h"
#include "helpers/proxy/text/placeholders.h"

namespace spawnd::proxy {
namespace {

using requests::Verdict;

// Of one push. Its other refs are only said not to have been sent.
constexpr size_t kMostReasons = 64;
constexpr absl::string_view kProbe = "0000";
constexpr size_t kMaxShownBodyBytes = 4 << 10;
// Headers that say what a request does, as its path does elsewhere.
constexpr const char* kShownHeaders[] = {"X-Amz-Target", "X-Amz-Copy-Source", "SOAPAction",
                                         "Destination"};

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
  read_whole_ = body_.done() && body_.bytes().size() <= kMaxReadBytes;
  if (read_whole_) co_return body_.bytes();
  throw Refusal(
      413, absl::StrCat("the proxy reads ", what,
                        " whole, and this one is over its limit of 1 MiB. Send less at once."));
}

Task<bool> RuleCheck::CheckPush(const Credential& credential, bool asks) {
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
  const requests::Scope::Refs judged = credential.scope.JudgeRefs(request_, refs);
  for (const Push::Update& update : push->updates) {
    if (reasons.size() == kMostReasons) break;
    if (update.deletes && (credential.scope.has_rules() || judged.asked.contains(update.ref))) {
      reasons[update.ref] =
          absl::StrCat(credential.label(), " may not be used to delete ", update.ref,
                       ". No rule allows a deletion, so do it outside the sandbox.");
    } else if (judged.refused.contains(update.ref)) {
      if (!reasons.contains(update.ref))
        reasons[update.ref] =
            Explained(credential, credential.scope.JudgeRef(request_, update.ref), /*of_ref=*/true);
    } else if (push->merges) {
      reasons[update.ref] = absl::StrCat(credential.label(),
                                         " may not be used with a push option that merges into "
                                         "another branch. Leave that option out.");
    }
  }
  if (!reasons.empty() && !push->wants_report)
    throw Refusal(403, reasons.begin()->second, "REQUEST_NOT_ALLOWED");
  push_ = std::move(push);
  if (!reasons.empty()) Reject(reasons);
  if (!refs.empty()) co_return !judged.asked.empty();
  // Before a large push, git tries its credentials with an empty one.
  co_await body_.Read(kProbe.size());
  co_return asks && !(body_.done() && body_.bytes() == kProbe);
}

void RuleCheck::Reject(const std::map<std::string, std::string>& reasons) {
  Head head = {.status = 200, .reason = "OK"};
  head.fields.push_back({"Content-Type", "application/x-git-receive-pack-result"});
  rejection = Rejection{{std::move(head), RejectionOf(*push_, reasons)}, reasons.begin()->second};
}

void RuleCheck::Reject(const std::string& message) {
  std::map<std::string, std::string> reasons;
  for (const std::string& ref : refs) {
    if (reasons.size() < kMostReasons) reasons[ref] = message;
  }
  if (!reasons.empty() && push_->wants_report) Reject(reasons);
}

Task<std::string> RuleCheck::BodyToApprove() {
  // One of no stated length may be a stream, which goes on only after a reply.
  if (!read_whole_ && (head_.chunked || head_.length.value_or(0) > kMaxReadBytes))
    co_return "a long or streamed body, which is not shown and may be anything";
  co_await body_.Read(kMaxReadBytes);
  const std::string& bytes = body_.bytes();
  const auto is_binary = [](unsigned char c) { return c < ' ' && !absl::ascii_isspace(c); };
  // Whole or not at all: its start could mislead, or end in half a secret.
  if (bytes.size() > kMaxShownBodyBytes || absl::c_any_of(bytes, is_binary)) {
    co_return absl::StrCat("a body of ", bytes.size(), " bytes, which is not shown (SHA-256 ",
                           Sha256Hex(bytes), ")");
  }
  if (bytes.empty()) co_return "";
  co_return "body: " + bytes;
}

Task<FromProxy::Use> RuleCheck::ToApprove(const Credential& credential) {
  FromProxy::Use use;
  use.set_secret(credential.entry.name());
  use.set_method(request_.method);
  // Placeholders stay: a worker could give any text the shape of one.
  use.set_path(request_.target);
  for (const char* name : kShownHeaders) {
    for (const auto& value : ValuesOf(head_.fields, name))
      use.add_details(absl::StrCat(name, ": ", value));
  }
  if (!push_) {
    const std::string body = co_await BodyToApprove();
    if (!body.empty()) use.add_details(body);
    co_return use;
  }
  for (const std::string& option : push_->options) use.add_details("push option: " + option);
  for (const Push::Update& update : push_->updates) {
    FromProxy::Use::Ref& ref = *use.add_refs();
    ref.set_name(update.ref);
    ref.set_old_id(update.old_id);
    ref.set_new_id(update.new_id);
  }
  co_return use;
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
  const bool of_git = verdict.key.starts_with("git.") || verdict.kind == Verdict::kPush;
  if (of_git && head_.method == "POST" && !type.starts_with("application/x-git-") &&
      !type.starts_with("application/vnd.git-lfs"))
    throw Outside(credential,
                  {.why = "for a request that has git's path, but not its Content-Type"});
  if (verdict.kind == Verdict::kPush) {
    const bool asks = co_await CheckPush(credential, verdict.asks);
    verdict.asks = asks;
  }
  if (verdict.kind == Verdict::kLfsBatch) {
    const std::string batch = co_await WholeBody("a Git LFS batch");
    verdict = credential.scope.JudgeTransfer(request_, IsLfsUpload(batch));
    if (verdict.kind != Verdict::kAllowed) throw Outside(credential, verdict);
    lfs_batch = true;
  }
  if (verdict.kind == Verdict::kGraphql) {
    const std::string query = co_await WholeBody("a GraphQL request");
    const std::string other = WhyNotOnlyQueries(type, query);
    verdict.asks = verdict.asks && !other.empty();
    if (!other.empty() && !verdict.asks) {
      throw Refusal(
          403,
          WithoutPlaceholders(absl::StrCat(
              credential.label(), " may be used there only for GraphQL queries, and this has ",
              other, ". Use a call that a narrow rule can name: adding \"", verdict.entry, "\" to ",
              credential.entry.table(), ".requests would allow every mutation.")),
          "REQUEST_NOT_ALLOWED");
    }
  }
  if (verdict.asks) asking.insert(credential.entry.name());
  if (verdict.any_method || !BodyWatch::IsNeeded(head_)) co_return;
  co_await body_.Read(kMaxReadBytes);
  BodyWatch(head_).Feed(body_.bytes(), body_.done());
  watch_body = !body_.done();
}

}  // namespace spawnd::proxy
