// Readers for the backend table. These values become arguments of ssh or an engine, so
// none may look like an option.

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/parse/values/values.h"

namespace spawnd::policy {
namespace {

std::optional<std::string> Word(const Value& value, absl::string_view others,
                                absl::string_view expected) {
  std::optional<std::string> text = NonEmptyString(value);
  if (!text) return std::nullopt;
  if (IsWord(*text, others) && text->front() != '-') return text;
  return value.Fail(absl::StrCat("expected ", expected));
}

void Require(const Value& table, const char* key, absl::string_view what) {
  if (!table.Find(key)) table.Fail(absl::StrCat("this backend needs ", Quoted(key), ", ", what));
}

void CheckSsh(const Value& table, const Backend& backend) {
  Require(table, "host", "the machine's name or address");
  const std::optional<Value> unconfined = table.Find("unconfined");
  if (!unconfined || !unconfined->Bool().value_or(true)) {
    unconfined.value_or(table).Fail(
        "spawnd cannot confine a command on another machine; say that you accept this with "
        "unconfined = true");
  }
  if (absl::StrContains(backend.user, ':')) {
    table.Find("user").value_or(table).Fail("expected the name of an account");
  }
}

}  // namespace

std::optional<Backend::Type> BackendType(const Value& value) {
  std::vector<const char*> names;
  for (const BackendRow& row : kBackends) names.push_back(row.name);
  const std::optional<int> choice = Choice(value, names);
  return choice ? std::optional(kBackends[*choice].type) : std::nullopt;
}

std::optional<std::string> BackendUser(const Value& value) {
  if (value.Integer() >= 0) return absl::StrCat(value.Integer().value_or(0));
  return Word(value, "._-:@", "a user's name; for a container also UID or UID:GID");
}

std::optional<std::string> RemoteHost(const Value& value) {
  constexpr char kExpected[] = R"(a host's name or address alone; "user" and "port" are keys)";
  const std::optional<std::string> host = Word(value, "._-:", kExpected);
  if (!host) return std::nullopt;
  if (absl::c_count(*host, ':') == 1) return value.Fail(absl::StrCat("expected ", kExpected));
  return absl::AsciiStrToLower(*host);
}

std::optional<int> Port(const Value& value) {
  const int64_t port = value.Integer().value_or(0);
  if (port >= 1 && port <= UINT16_MAX) return port;
  return value.Fail("expected a port from 1 to 65535, with no quotes");
}

Strings OneOrMoreHostPaths(const Value& value) {
  if (value.IsString()) return {HostPath(value).value_or("")};
  if (value.IsEmptyList()) value.Fail("name at least one file");
  return ListOf(value, HostPath);
}

std::optional<std::string> Engine(const Value& value) {
  std::optional<std::string> text = NonEmptyString(value);
  if (!text) return std::nullopt;
  if (Basename(*text) != "podman" && Basename(*text) != "docker") {
    return value.Fail(R"(expected "podman", "docker", or the path of one of them)");
  }
  return absl::StrContains(*text, '/') ? HostPath(value) : text;
}

std::optional<std::string> Image(const Value& value) {
  return Word(value, "._-:@/", R"(an image's name, such as "debian:12")");
}

void CompleteBackend(const Value& table, Backend& backend) {
  for (const Key& key : Keys()) {
    if (key.table() != "backend" || key.backends.Has(backend.type)) continue;
    const std::optional<Value> entry = table.Find(key.last_part());
    if (!entry) continue;
    Strings types;
    for (const BackendRow& row : kBackends) {
      if (key.backends.Has(row.type)) types.push_back(Quoted(row.name));
    }
    entry->Fail(absl::StrCat("this needs type = ", absl::StrJoin(types, " or "),
                             " in the same table; set that, or remove the key"));
  }
  if (backend.type == Backend::Type::kSsh) CheckSsh(table, backend);
  if (backend.type != Backend::Type::kContainer) return;
  Require(table, "image", "the image to run");
  if (backend.engine.empty()) backend.engine = "podman";
  if (!backend.cwd.empty() && !backend.cwd.starts_with('/')) {
    table.Find("cwd").value_or(table).Fail("expected an absolute path in the container");
  }
}

}  // namespace spawnd::policy
