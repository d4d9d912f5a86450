#include "helpers/proxy/credentials/swaps.h"

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/placeholder.h"
#include "base/text.h"
#include "helpers/proxy/permits.h"
#include "helpers/proxy/text/placeholders.h"

namespace spawnd::proxy {
namespace {

using RawParameter = std::pair<absl::string_view, absl::string_view>;

RawParameter SplitParameter(absl::string_view text) {
  return absl::StrSplit(text, absl::MaxSplits('=', 1));
}

std::string PlaceOfParameter(absl::string_view kind, absl::string_view name) {
  return absl::StrCat(kind, ":", requests::PercentDecoded(name));
}

bool MentionsAwsKey(absl::string_view text) {
  return absl::StrContains(text, std::string(kAwsKeyMark));
}

std::string HowToSwap(const Credential& credential, const std::string& place) {
  const std::string start =
      absl::StrCat("the placeholder of ", credential.label(), " is not swapped in ", Quoted(place));
  return credential.is_login()
             ? start + ". Send it in the Authorization header."
             : absl::StrCat(start, ". Add that to its ", credential.entry.table(), ".swap_in.");
}

[[noreturn]] void ForeignPlaceholder() {
  throw Refusal(
      403,
      "this placeholder belongs to another profile or caller, or to a secret that has "
      "been removed or that came with another spawn. Use the one that this profile gives.",
      "FOREIGN_CREDENTIAL");
}

}  // namespace

SharedCredential Swaps::Swappable(const std::string& id) const {
  SharedCredential owner = keyring_.OwnerOf(id);
  return owner != nullptr && !owner->is_lease() && IsSwappedAt(owner->entry, endpoint_) ? owner
                                                                                        : nullptr;
}

SharedCredential Swaps::Claim(const std::string& id) const {
  if (keyring_.OwnerOf(id) == nullptr) ForeignPlaceholder();
  return Swappable(id);
}

SharedCredential Swaps::Lease() const {
  const auto found =
      absl::c_find_if(here_, [](const SharedCredential& one) { return one->is_lease(); });
  return found == here_.end() ? nullptr : *found;
}

bool Swaps::HoldsCredential(const Field& field) const {
  const auto swaps = [&field](const SharedCredential& one) {
    return !one->entry.swap_in().empty() && one->SwapsIn("header:" + field.name);
  };
  return IsCredentialHeader(field.name) || absl::c_any_of(here_, swaps);
}

void Swaps::CheckNoOtherCredential(const Head& request) const {
  const auto refuse = [this](absl::string_view where, const std::string& name) {
    const auto exclusive =
        absl::c_find_if(here_, [](const SharedCredential& one) { return one->entry.exclusive(); });
    throw Refusal(
        403,
        absl::StrCat("the ", where, " ", Quoted(name),
                     " holds a credential that is no placeholder of this profile's, and ",
                     endpoint_.ToString(443), " takes no other. Use the placeholder, or set ",
                     (*exclusive)->entry.table(), ".exclusive = false."),
        "FOREIGN_CREDENTIAL");
  };
  // One that is sent as it is could be a stranger's password.
  const auto is_own = [this](const Field& field) {
    return HoldsOnlyPlaceholder(field) &&
           used.contains(
               Swappable(PlaceholdersIn(BasicCredentials(field).value_or(field.value))[0].id));
  };
  // Sign() replaces both of these.
  const bool resigned =
      absl::c_any_of(used, [](const SharedCredential& one) { return one->is_lease(); });
  for (const Field& field : request.fields) {
    if (resigned && (field.Is("Authorization") || field.Is("X-Amz-Security-Token"))) continue;
    // A variable that is unset leaves only the scheme.
    if (field.value.empty() || field.value == "Bearer" || !HoldsCredential(field) ||
        BasicCredentials(field) == ":")
      continue;
    if (!is_own(field)) refuse("header", field.name);
  }
  for (const requests::Parameter& one :
       requests::ParametersOf(requests::QueryOf(request.target), "&;")) {
    const auto swaps = [&one](const SharedCredential& each) {
      return each->SwapsIn("query:" + one.name);
    };
    if (one.value.empty() ||
        (!IsCredentialParameter(one.name, one.value) && absl::c_none_of(here_, swaps)))
      continue;
    if (!is_own({"", one.value})) refuse("parameter", one.name);
  }
}

void Swaps::FindInField(const Field& field) {
  const std::string text = BasicCredentials(field).value_or(field.value);
  if (const SharedCredential lease = Lease();
      lease != nullptr && field.Is("Authorization") && MentionsAwsKey(text)) {
    if (!absl::StrContains(text, MakeAwsKeyId(lease->entry.id()))) ForeignPlaceholder();
    used.insert(lease);
  }
  for (const Placeholder& one : PlaceholdersIn(text)) {
    const SharedCredential owner = HoldsCredential(field) ? Claim(one.id) : Swappable(one.id);
    if (owner == nullptr) continue;
    if (IsCredentialHeader(field.name) || owner->SwapsIn("header:" + field.name)) {
      used.insert(owner);
    } else {
      unswapped.push_back(HowToSwap(*owner, "header:" + field.name));
    }
  }
}

void Swaps::FindInUrl(absl::string_view text, const std::string& place) {
  for (const Placeholder& one : PlaceholdersIn(text)) {
    const SharedCredential owner = Claim(one.id);
    if (owner == nullptr) continue;
    if (!owner->SwapsIn(place))
      throw Refusal(403, HowToSwap(*owner, place), "PLACEHOLDER_NOT_SWAPPED");
    used.insert(owner);
  }
}

void Swaps::FindInHead(const Head& request) {
  for (const Field& field : request.fields) FindInField(field);
  FindInUrl(requests::PathOf(request.target), "path");
  for (const absl::string_view one :
       absl::StrSplit(requests::QueryOf(request.target), '&', absl::SkipEmpty())) {
    const auto [name, value] = SplitParameter(one);
    FindInUrl(value, PlaceOfParameter("query", name));
    // A presigned URL, which ReadSigning() explains.
    if (Lease() != nullptr && IsCredentialParameter(name, value) && MentionsAwsKey(value))
      used.insert(Lease());
  }
}

bool Swaps::MayBeInForm(const Head& request) const {
  const auto swaps = [](const SharedCredential& one) {
    return absl::c_any_of(one->entry.swap_in(),
                          [](const std::string& place) { return place.starts_with("form:"); });
  };
  if (absl::c_none_of(here_, swaps)) return false;
  const std::vector<std::string> types = ValuesOf(request.fields, "Content-Type");
  return types.size() == 1 &&
         absl::StartsWithIgnoreCase(types[0], "application/x-www-form-urlencoded") &&
         request.method != "GET" && request.method != "HEAD" &&
         ValuesOf(request.fields, "Content-Encoding").empty();
}

void Swaps::FindInForm(absl::string_view body) {
  for (const absl::string_view one : absl::StrSplit(body, '&', absl::SkipEmpty())) {
    const auto [name, value] = SplitParameter(one);
    for (const Placeholder& found : PlaceholdersIn(value)) {
      const auto swaps = [place = PlaceOfParameter("form", name)](const SharedCredential& each) {
        return each->SwapsIn(place);
      };
      const SharedCredential owner = absl::c_any_of(here_, swaps) ? Claim(found.id) : nullptr;
      if (owner == nullptr || !swaps(owner)) continue;
      used.insert(owner);
      in_form = true;
    }
  }
  // A server that left it unread could take the value for a part of another request.
  if (in_form && absl::StrContains(absl::StripTrailingAsciiWhitespace(body), '\n')) {
    throw Refusal(400, "a form that holds a placeholder may have no line break. Write it as %0A.");
  }
}

std::string Swaps::SwapInParameters(absl::string_view text, absl::string_view kind,
                                    ValueOf value_of) const {
  return absl::StrJoin(
      absl::StrSplit(text, '&'), "&", [&](std::string* out, absl::string_view one) {
        const RawParameter parameter = SplitParameter(one);
        const auto encoded = [&](const std::string& id) -> std::optional<std::string> {
          const SharedCredential owner = Swappable(id);
          if (owner == nullptr || !owner->SwapsIn(PlaceOfParameter(kind, parameter.first)))
            return std::nullopt;
          const std::optional<std::string> value = value_of(*owner, id);
          return value ? std::optional(requests::PercentEncoded(*value)) : std::nullopt;
        };
        absl::StrAppend(out, one.substr(0, one.size() - parameter.second.size()),
                        Swapped(parameter.second, encoded));
        if (out->size() > text.size() + kMaxHeadBytes)
          throw Refusal(431,
                        "with its placeholders swapped, this request has grown by over 64 KiB.");
      });
}

void Swaps::SwapInForm(std::string& body, ValueOf value_of) const {
  body = SwapInParameters(body, "form", value_of);
}

void Swaps::SwapInHead(Head& request, ValueOf value_of, Hidden& hidden) const {
  const std::string path = Swapped(
      requests::PathOf(request.target), [&](const std::string& id) -> std::optional<std::string> {
        const SharedCredential owner = Swappable(id);
        const std::optional<std::string> value =
            owner != nullptr && owner->SwapsIn("path") ? value_of(*owner, id) : std::nullopt;
        return value ? std::optional(requests::PercentEncoded(*value, ":@=+")) : std::nullopt;
      });
  const bool has_query = absl::StrContains(request.target, '?');
  request.target =
      absl::StrCat(path, has_query ? "?" : "",
                   SwapInParameters(requests::QueryOf(request.target), "query", value_of));
  size_t size = request.target.size();
  for (Field& field : request.fields) {
    const std::optional<std::string> basic = BasicCredentials(field);
    std::string text = Swapped(
        basic ? *basic : field.value, [&](const std::string& id) -> std::optional<std::string> {
          const SharedCredential owner = Swappable(id);
          if (owner == nullptr ||
              !(IsCredentialHeader(field.name) || owner->SwapsIn("header:" + field.name)))
            return std::nullopt;
          return value_of(*owner, id);
        });
    if (!basic) {
      field.value = std::move(text);
    } else if (text != *basic) {
      const std::string encoded = absl::Base64Escape(text);
      field.value = "Basic " + encoded;
      hidden.insert(encoded.substr(0, encoded.find('=')));
    }
    size += field.name.size() + field.value.size() + sizeof(": \r\n") - 1;
    if (size > kMaxHeadBytes)
      throw Refusal(431, "with its placeholders swapped, this request's header is over 64 KiB.");
  }
}

}  // namespace spawnd::proxy
