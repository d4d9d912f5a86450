// The proxy's rules, and the text that it reads. The input is an entry of network.allow, a
// destination, the address that its name has, a secret, and an HTTP message or TLS hello. The
// resolver and the dialler are stand-ins: nothing is looked up or connected to.

#include <arpa/inet.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/placeholder.h"
#include "broker/mediation/network/egress.h"
#include "helpers/proxy/text/client_hello.h"
#include "helpers/proxy/text/filters.h"
#include "helpers/proxy/text/placeholders.h"
#include "helpers/proxy/text/target.h"
#include "policy/model/parse/values/values.h"
#include "policy/model/routes.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

using policy::HostRule;
using proxy::Endpoint;
using proxy::Fields;
using proxy::Parser;

std::optional<HostRule> ReadRule(const std::string& text) {
  std::vector<policy::Problem> problems;
  const auto document = policy::Document::Parse("/policy.toml", "rule = '" + text + "'", problems);
  if (document == nullptr) return std::nullopt;
  std::optional<HostRule> rule = policy::AllowedHost(*document->Root().Find("rule"));
  REQUIRE(rule.has_value() == problems.empty());
  return rule;
}

std::optional<Endpoint> ReadDestination(const std::string& text) {
  const std::optional<proxy::Url> url = proxy::SplitUrl(text);
  std::optional<Endpoint> endpoint = url ? url->endpoint : proxy::SplitAuthority(text, 0);
  if (!endpoint) return std::nullopt;
  const std::optional<Endpoint> again = proxy::SplitAuthority(endpoint->ToString(443), 443);
  REQUIRE(again && again->host == endpoint->host && again->Is(*endpoint));
  return endpoint;
}

// A host has one spelling, and no name is one that a resolver would take for an address.
void CheckSpelling(const std::string& text) {
  const std::optional<std::string> host = policy::CanonicalHost(text);
  if (!host) return;
  REQUIRE(policy::CanonicalHost(*host) == host);
  in_addr address;
  REQUIRE(policy::IsAddress(*host) || inet_aton(host->c_str(), &address) == 0);
}

bool IsInternal(const std::string& address) {
  for (const char* start : {"0.", "10.", "127.", "169.254.", "192.168.", "::", "fe80:", "fd00:"}) {
    if (address.starts_with(start)) return true;
  }
  return false;
}

bool NamesOrIsLoopback(const HostRule& rule, const std::string& host) {
  return host == rule.host || (rule.host == "localhost" && (host == "127.0.0.1" || host == "::1"));
}

void CheckDialling(const HostRule& rule, const Endpoint& to, const std::string& resolved) {
  policy::Profile profile = {.name = "fuzz"};
  profile.network = {.mode = policy::Network::Mode::kProxy, .allow = {rule}};
  const std::string host = policy::CanonicalHost(to.host).value_or("");
  const bool allowed =
      (rule.wildcard ? host.ends_with("." + rule.host) : NamesOrIsLoopback(rule, host)) &&
      (rule.port == 0 ? to.port == 80 || to.port == 443 : to.port == rule.port);
  const auto resolve = [&](const std::string& name) -> absl::StatusOr<policy::Strings> {
    REQUIRE(allowed && name == host);
    return policy::Strings{resolved};
  };
  const auto dial = [&](const policy::Strings& addresses, int port) -> absl::StatusOr<UniqueFd> {
    REQUIRE(allowed && port == to.port);
    for (const std::string& one : addresses)
      REQUIRE(NamesOrIsLoopback(rule, one) || !IsInternal(one));
    return UniqueFd();
  };
  const absl::Status status = broker::DialOut(profile, to.host, to.port, resolve, dial).status();
  REQUIRE(allowed || absl::IsPermissionDenied(status));
}

// Null unless a whole message was read. What follows it stays in `rest`.
std::unique_ptr<Parser> Parse(Parser::Kind kind, const std::vector<std::string>& pieces,
                              std::string& rest) {
  std::unique_ptr<Parser> parser = Parser::For(kind);
  try {
    for (const std::string& piece : pieces) {
      rest += piece;
      for (size_t before = 0; !parser->done && rest.size() != before;) {
        before = rest.size();
        parser->Take(rest);
      }
    }
    if (!parser->done) parser->TakeEnd();
  } catch (const proxy::Refusal& refusal) {
    REQUIRE(proxy::Serialize(refusal).starts_with(kind == Parser::kRequest ? "HTTP/1.1 4"
                                                                           : "HTTP/1.1 502"));
    return nullptr;
  }
  return parser;
}

// As the proxy passes it on.
std::string Rewritten(Parser& message) {
  proxy::RemoveHopByHop(message.head.fields);
  proxy::RemoveHopByHop(message.trailers);
  std::string head = proxy::Serialize(message.head);
  // These replies end with their head, whatever it says.
  const int status = message.head.status;
  if (status / 100 == 1 || status == 204 || status == 304) return head;
  if (!message.head.chunked) return head + message.body;
  return head + proxy::Chunk(message.body) + proxy::LastChunk(message.trailers);
}

// A placeholder is swapped whole for the value that it was made from, wherever it stands.
void CheckPlaceholders(const Fields& fields, const std::string& secret) {
  const std::string id(kPlaceholderIdDigits, 'a');
  const auto value_of = [&](const std::string& found) {
    return found == id ? std::optional(secret) : std::nullopt;
  };
  for (const proxy::Field& field : fields) {
    REQUIRE(!field.Is("Host") || !proxy::IsCredentialHeader(field.name));
    const std::string text = proxy::BasicCredentials(field).value_or(field.value);
    REQUIRE(!proxy::HoldsOnlyPlaceholder(field) || proxy::PlaceholdersIn(text).size() == 1);
    if (!proxy::PlaceholdersIn(text).empty()) continue;
    REQUIRE(proxy::Swapped(absl::StrCat(text, " ", MakePlaceholder(secret, id)), value_of) ==
            absl::StrCat(text, " ", secret));
  }
}

// Returns what a filter passes on, before any refusal.
std::string Filtered(proxy::Filter& filter, const std::vector<std::string>& pieces) {
  std::string passed;
  try {
    for (const std::string& piece : pieces) {
      filter.Feed(piece, &piece == &pieces.back());
      for (std::string next; passed.size() < 1 << 20 && !(next = filter.Next()).empty();)
        passed += next;
    }
  } catch (const proxy::Refusal& refusal) {
    REQUIRE(refusal.status == 502);
  }
  return passed;
}

// No secret comes out of a compressed body, and WebSocket frames keep their sizes.
void CheckFilters(const proxy::Head& head, const std::string& body, const std::string& secret,
                  Dice& dice) {
  if (secret.empty() || absl::StrContains(secret, '*')) return;
  const auto needles = std::make_shared<proxy::Needles>();
  needles->Add(secret);
  const proxy::Scrubber scrubber(needles, {});
  proxy::StreamScrubber frames(scrubber, /*web_socket=*/true);
  REQUIRE(Filtered(frames, dice.Cut(body)).size() <= body.size());
  try {
    proxy::BodyScrubber decoded(scrubber, proxy::Decoder::For(head.fields, 502));
    REQUIRE(!absl::StrContains(Filtered(decoded, dice.Cut(body)), secret));
  } catch (const proxy::Refusal&) {
    REQUIRE(!proxy::ValuesOf(head.fields, "Content-Encoding").empty());
  }
}

// The next hop must find the same message, and no second one hidden in it.
void CheckMessage(Parser::Kind kind, const std::string& text, const std::string& secret,
                  Dice& dice) {
  std::string rest;
  const std::unique_ptr<Parser> message = Parse(kind, dice.Cut(text), rest);
  if (message == nullptr) return;
  const std::string sent = Rewritten(*message);
  rest.clear();
  const std::unique_ptr<Parser> next = Parse(kind, {sent}, rest);
  REQUIRE(next != nullptr && rest.empty());
  REQUIRE(next->head.method == message->head.method && next->head.target == message->head.target);
  REQUIRE(next->head.status == message->head.status && next->body == message->body);
  REQUIRE(next->head.length == message->head.length && next->head.chunked == message->head.chunked);
  proxy::RemoveHopByHop(next->head.fields);
  REQUIRE(next->head.fields.size() == message->head.fields.size());
  CheckPlaceholders(message->head.fields, secret);
  CheckFilters(message->head, message->body, secret, dice);
}

// However a stream is cut, and whenever the scrubber is made to let go, no secret comes out.
void CheckScrubbing(const std::string& text, const proxy::Hidden& hidden, Dice& dice) {
  const auto needles = std::make_shared<proxy::Needles>();
  needles->Add(*hidden.begin());
  proxy::Scrubber scrubber(needles, hidden);
  std::string seen;
  for (std::string& piece : dice.Cut(text)) {
    scrubber.Scrub(piece, /*last=*/false);
    seen += piece;
    if (dice.Below(4) == 0) seen += scrubber.Release();
  }
  std::string end;
  scrubber.Scrub(end, /*last=*/true);
  seen += end;
  REQUIRE(seen.size() == text.size());
  for (size_t i = 0; i < text.size(); ++i) REQUIRE(seen[i] == text[i] || seen[i] == '*');
  for (const std::string& secret : hidden) {
    // Asterisks are what a secret becomes.
    if (secret.empty() || absl::StrContains(secret, '*')) continue;
    REQUIRE(!absl::StrContains(seen, secret));
  }
}

// How a hello is cut changes neither the verdict nor the name.
void CheckHello(const std::string& text, Dice& dice) {
  using proxy::HelloReader;
  HelloReader whole, pieces;
  const HelloReader::Verdict verdict = whole.Read(text);
  HelloReader::Verdict last = HelloReader::kIncomplete;
  std::string sent;
  for (const std::string& piece : dice.Cut(text)) {
    if (last == HelloReader::kIncomplete) last = pieces.Read(sent += piece);
  }
  REQUIRE(last == verdict && pieces.name() == whole.name());
  REQUIRE(verdict != HelloReader::kNotTls || !text.starts_with("\x16\x03"));
}

void Fuzz(absl::string_view input) {
  Dice dice(input);
  const std::optional<HostRule> rule = ReadRule(TakeSection(input));
  const std::optional<Endpoint> destination = ReadDestination(TakeSection(input));
  const std::string resolved = TakeSection(input);
  CheckSpelling(resolved);
  if (rule) REQUIRE(ReadRule(rule->ToString()) == rule);
  if (rule && destination) CheckDialling(*rule, *destination, resolved);

  const std::string secret = TakeSection(input);
  const std::string text(input);
  CheckHello(text, dice);
  CheckMessage(text.starts_with("HTTP/") ? Parser::kReply : Parser::kRequest, text, secret, dice);
  // A piece of the text is a second secret, which is sure to occur and may overlap itself.
  CheckScrubbing(text, {secret, text.substr(dice.Below(text.size() + 1), 1 + dice.Below(8))}, dice);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
