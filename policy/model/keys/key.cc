#include "policy/model/keys/key.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

#define READ(...) ReadByParser()
#include "policy/model/keys/rows.h"
#undef READ

namespace spawnd::policy {
namespace {

using PathList = std::vector<const std::string*>;

void AddPaths(const std::string& path, PathList& paths) {
  if (!path.empty()) paths.push_back(&path);
}

template <typename T>
void AddPaths(const T& value, PathList& paths) {
  if constexpr (std::is_same_v<T, Grant>) {
    AddPaths(value.from, paths);
  } else if constexpr (std::is_same_v<T, SshAgent>) {
    AddPaths(value.key_files, paths);
  } else if constexpr (requires { value.has_value(); }) {
    if (value) AddPaths(*value, paths);
  } else if constexpr (requires { value.front(); }) {
    for (const auto& entry : value) AddPaths(entry, paths);
  }
}

}  // namespace

std::span<const Key> Keys() {
  static const auto* const rows = new std::vector<Key>(key_table::Rows<Key>());
  return *rows;
}

absl::string_view Key::table() const {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == absl::string_view::npos ? 0 : dot);
}

std::optional<SecretSource::Kind> Key::secret_kind() const {
  for (size_t i = 0; i < std::size(kSecretTables); ++i) {
    if (absl::StartsWith(name, kSecretTables[i])) return static_cast<SecretSource::Kind>(i);
  }
  return std::nullopt;
}

std::string Slot::Name() const {
  return absl::StrReplaceAll(key.name, {{"*", absl::StripPrefix(secret, kLoginPrefix)}});
}

bool Slot::IsDefault() const {
  const Profile blank = {.secrets = {{secret, {}}}};
  const Field usual = key.field(blank, secret);
  return std::visit([&](auto value) { return *value == *std::get<decltype(value)>(usual); }, Get());
}

bool Slot::InForce() const {
  return key.in_use(profile) &&
         (key.table() != "backend" || key.backends.Has(profile.backend.type));
}

PathList Slot::Paths() const {
  PathList paths;
  if (key.paths.kind == PathRole::kNone) return paths;
  std::visit([&paths](auto value) { AddPaths(*value, paths); }, Get());
  return paths;
}

std::vector<Slot> SlotsOf(const Profile& profile) {
  static const std::string* const none = new std::string;
  std::vector<Slot> slots;
  slots.reserve(Keys().size());
  for (const Key& key : Keys()) {
    if (!key.secret_kind()) slots.push_back({key, profile, *none});
    if (key.name != "secrets") continue;
    for (const auto& [name, secret] : profile.secrets) {
      for (const Key& part : Keys()) {
        if (part.secret_kind() == secret.kind) slots.push_back({part, profile, name});
      }
    }
  }
  return slots;
}

std::string ToText(const PortRange& range) {
  return range.first == range.last ? absl::StrCat(range.first)
                                   : absl::StrCat(range.first, "-", range.last);
}

std::string ToText(const UpstreamProxy& proxy) {
  return "http://" + HostRule{proxy.host, false, proxy.port}.ToString();
}

std::string ToText(const Url& url) {
  return absl::StrCat("https://", absl::StripSuffix(url.host.ToString(), ":443"), url.path);
}

Strings KeysOf(const SshAgent& agent) {
  Strings keys = agent.fingerprints;
  keys.insert(keys.end(), agent.key_files.begin(), agent.key_files.end());
  return keys;
}

std::string SourceOf(const SecretSource& secret) {
  if (secret.from_caller) return "caller";
  if (secret.token_url) return "login:" + ToText(*secret.token_url);
  if (!secret.credential.empty()) return "credential:" + secret.credential;
  return secret.command.empty() ? "file:" + secret.file : "command:" + secret.command[0];
}

}  // namespace spawnd::policy
