#include "helpers/proxy/formats/tokens.h"

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/digest/digest.h"
#include "base/placeholder.h"
#include "base/text.h"
#include "helpers/proxy/formats/json.h"
#include "policy/requests/url.h"

namespace spawnd::proxy {
namespace {

constexpr int kRecordVersion = 1;
// The first of the digits that follow the owner's.
constexpr char kRefreshMark = 'f';
constexpr char kAccessMark = 'a';
// A shorter one is a flag or a number, and hiding it would spoil every reply.
constexpr size_t kShortestToken = 8;
constexpr uint32_t kGenerations = 1U << 28;
// Workers that ask within this count as asking at once.
constexpr absl::Duration kAtOnce = absl::Seconds(30);

struct Parsed {
  Json fields;
  bool is_json;
};

// By its content, since servers label it loosely.
std::optional<Parsed> ParseFields(absl::string_view body) {
  body = absl::StripAsciiWhitespace(body);
  if (absl::StartsWith(body, "{")) {
    std::optional<Json> json = ParseJson(body);
    return json ? std::optional(Parsed{*std::move(json), true}) : std::nullopt;
  }
  if (!absl::c_all_of(body, absl::ascii_isgraph) || !absl::StrContains(body, '='))
    return std::nullopt;
  Json fields = Json::object();
  for (const requests::Parameter& one : requests::ParametersOf(body)) {
    if (!IsUtf8(one.name) || !IsUtf8(one.value) || !fields.emplace(one.name, one.value).second)
      return std::nullopt;
  }
  return Parsed{std::move(fields), false};
}

std::string Encode(const Json& fields, bool is_json) {
  // Overwriting a token may have cut a character in two.
  if (is_json) return fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::string form;
  for (const auto& item : fields.items()) {
    const Json& value = item.value();
    absl::StrAppend(&form, form.empty() ? "" : "&", requests::PercentEncoded(item.key()), "=",
                    requests::PercentEncoded(value.is_string() ? value.get<std::string>()
                                                               : Encode(value, true)));
  }
  return form;
}

bool NamesToken(const std::string& key) {
  const std::string name = requests::Folded(key);
  return name.ends_with("token") || name.ends_with("tokens") || name.ends_with("secret") ||
         name.ends_with("apikey");
}

// Of a member of an object that is itself named as a token.
bool DescribesToken(const std::string& key) {
  const std::string name = requests::Folded(key);
  return name.ends_with("type") || name.starts_with("scope") || name.starts_with("expir");
}

bool NamesRefreshToken(const std::string& place) {
  return absl::StrContains(requests::Folded(place), "refresh");
}

// At any depth. `place` tells each token from the others, and is "" for any other text.
void ForEachText(Json& value,
                 absl::FunctionRef<void(const std::string& place, std::string& text)> visit,
                 const std::string& place = "", bool named = false) {
  if (value.is_string() && !value.get_ref<std::string&>().empty())
    visit(named ? place : "", value.get_ref<std::string&>());
  if (!value.is_structured()) return;
  for (const auto& item : value.items()) {
    ForEachText(item.value(), visit, absl::StrCat(place, "/", item.key()),
                NamesToken(item.key()) || (named && !DescribesToken(item.key())));
  }
}

std::string IdOf(const std::string& login_id, const std::string& place, uint32_t generation) {
  const std::string owner = login_id.substr(0, kOwnerDigits);
  if (place == "/refresh_token")
    return absl::StrFormat("%s%c%07x", owner, kRefreshMark, generation % kGenerations);
  return absl::StrFormat("%s%c%s", owner, kAccessMark, Sha256Hex(place).substr(0, 7));
}

std::optional<int64_t> Seconds(const Json& value) {
  constexpr int64_t kMost = int64_t{1} << 40;
  int64_t seconds = 0;
  const bool read =
      absl::SimpleAtoi(value.is_string() ? value.get<std::string>() : value.dump(), &seconds);
  return read && seconds > 0 && seconds < kMost ? std::optional(seconds) : std::nullopt;
}

[[noreturn]] void BadReply(absl::string_view why) {
  throw Refusal(502,
                absl::StrCat("the token endpoint's reply was withheld: ", why,
                             ". Check the login's token_url."),
                "LOGIN_FAILED");
}

}  // namespace

TokenRequest TokenRequest::Read(absl::string_view body) {
  const std::optional<Parsed> parsed = ParseFields(body);
  if (!parsed)
    throw Refusal(400,
                  "the proxy cannot read this token request: it must be JSON or a form, with no "
                  "parameter twice.");
  TokenRequest request = {parsed->is_json, parsed->fields.dump(),
                          TextOf(parsed->fields, "grant_type")};
  if (request.grant != "refresh_token") return request;
  request.refresh_token = TextOf(parsed->fields, "refresh_token");
  if (request.refresh_token.empty()) throw Refusal(400, "this refresh has no refresh_token.");
  return request;
}

std::string TokenRequest::Body(const std::string& token) const {
  constexpr absl::string_view kKnown[] = {
      "grant_type",  "client_id", "client_secret", "client_assertion", "client_assertion_type",
      "client_info", "scope",     "redirect_uri",  "resource",         "audience",
      "expires_in"};
  Json all = Json::parse(fields);
  if (refresh_token.empty()) return Encode(all, is_json);
  std::erase_if(all.get_ref<Json::object_t&>(),
                [&](const auto& item) { return !absl::c_linear_search(kKnown, item.first); });
  all["refresh_token"] = token;
  return Encode(all, is_json);
}

void Login::Index() {
  Json fields = Json::parse(fields_);
  refresh_token = TextOf(fields, "refresh_token");
  ForEachText(fields, [this](const std::string& place, std::string& token) {
    if (place.empty()) return;
    // Or it could add a header of its own.
    if (absl::c_any_of(token, absl::ascii_iscntrl)) BadReply("a token has a control character");
    if (token.size() >= kShortestToken) all_tokens.push_back(token);
    if (!NamesRefreshToken(place)) tokens[IdOf(id_, place, 0)] = token;
  });
}

std::optional<Login> Login::FromRecord(absl::string_view text, const std::string& id) {
  const Json record = ParseJson(text).value_or(Json());
  if (Member(record, "version") != kRecordVersion || !Member(record, "reply").is_object() ||
      !Member(record, "generation").is_number_unsigned())
    return std::nullopt;
  Login login;
  login.generation = record["generation"];
  login.url = TextOf(record, "token_url");
  login.origin = TextOf(record, "origin");
  login.time = absl::FromUnixSeconds(Seconds(Member(record, "time")).value_or(0));
  login.id_ = id;
  login.fields_ = record["reply"].dump();
  login.is_json_ = TextOf(record, "encoding") != "form";
  login.Index();
  return login;
}

std::optional<Login> Login::FromReply(absl::string_view body, const Login* earlier,
                                      const std::string& refresh_token, const std::string& id) {
  std::optional<Parsed> parsed = ParseFields(body);
  if (!parsed) BadReply("it is neither JSON nor a form");
  Json& fields = parsed->fields;
  Login login;
  login.id_ = id;
  login.fields_ = fields.dump();
  login.Index();
  if (login.tokens.empty() && fields.contains("error")) return std::nullopt;
  if (login.tokens.empty()) BadReply("it has no access_token");
  // A provider that keeps these two does not send them again.
  if (login.refresh_token.empty() && !refresh_token.empty())
    fields["refresh_token"] = refresh_token;
  if (earlier != nullptr) {
    const std::string id_token = TextOf(Json::parse(earlier->fields_), "id_token");
    if (!id_token.empty() && TextOf(fields, "id_token").empty()) fields["id_token"] = id_token;
    login.generation = earlier->generation + 1;
  }
  login.fields_ = fields.dump();
  login.is_json_ = parsed->is_json;
  login.all_tokens.clear();
  login.Index();
  return login;
}

void Login::Scrub(Scrubber& scrubber) {
  Json fields = Json::parse(fields_);
  ForEachText(fields, [&scrubber](const std::string& place, std::string& text) {
    if (place.empty()) scrubber.Scrub(text, /*last=*/true);
  });
  fields_ = Encode(fields, /*is_json=*/true);
}

std::string Login::Record() const {
  return Json({{"version", kRecordVersion},
               {"generation", generation},
               {"token_url", url},
               {"origin", origin},
               {"time", absl::ToUnixSeconds(time)},
               {"encoding", is_json_ ? "json" : "form"},
               {"reply", Json::parse(fields_)}})
      .dump();
}

std::string Login::Reply(absl::Time now) const {
  Json fields = Json::parse(fields_);
  const auto needles = std::make_shared<Needles>();
  for (const std::string& token : all_tokens) needles->Add(token);
  Scrubber scrubber(needles, {});
  ForEachText(fields, [&](const std::string& place, std::string& text) {
    if (place.empty()) return scrubber.Scrub(text, /*last=*/true);
    text = MakePlaceholder(text, IdOf(id_, place, generation));
  });
  const int64_t age = absl::ToInt64Seconds(now - time);
  if (const std::optional<int64_t> life = Seconds(Member(fields, "expires_in")); life && age > 1) {
    const int64_t left = std::max<int64_t>(*life - age, 1);
    fields["expires_in"] = fields["expires_in"].is_string() ? Json(absl::StrCat(left)) : Json(left);
  }
  return Encode(fields, is_json_);
}

bool Login::IsFresh(absl::Time now) const {
  const std::optional<int64_t> life = Seconds(Member(Json::parse(fields_), "expires_in"));
  const absl::Duration whole = life ? absl::Seconds(*life) : kAtOnce;
  return now - time < std::max(whole / 2, std::min(whole, kAtOnce));
}

std::optional<uint32_t> Login::GenerationOf(const std::string& id) {
  uint32_t number = 0;
  const bool read = id.size() == kPlaceholderIdDigits && id[kOwnerDigits] == kRefreshMark &&
                    absl::SimpleHexAtoi(id.substr(kOwnerDigits + 1), &number);
  return read ? std::optional(number) : std::nullopt;
}

std::string WithoutTokens(absl::string_view body, int status) {
  std::optional<Parsed> parsed = ParseFields(body);
  if (!parsed)
    return absl::StrCat("spawnd: the token endpoint answered ", status,
                        ", in neither JSON nor a form.\n");
  ForEachText(parsed->fields, [](const std::string& place, std::string& text) {
    if (!place.empty()) text = "***";
  });
  return Encode(parsed->fields, parsed->is_json);
}

}  // namespace spawnd::proxy
