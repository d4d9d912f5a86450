#include "policy/review/settings.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/credentials.h"
#include "policy/model/keys/key.h"

namespace spawnd::policy {
namespace {

// The two notations differ only in their tables.
struct Text {
  std::string toml;
  std::string json = toml.empty() ? "null" : toml;
};

// Most values are one string.
template <typename T>
Text Of(const T& value) {
  return {QuotedValue(ToText(value))};
}

Text Of(int number) { return {absl::StrCat(number)}; }
Text Of(size_t number) { return {absl::StrCat(number)}; }
Text Of(double number) { return {absl::StrCat(number)}; }
Text Of(bool flag) { return {flag ? "true" : "false"}; }

Text Of(const PortRange& range) {
  return range.first == range.last ? Of(range.first) : Of(ToText(range));
}

Text Of(const Grant& grant) {
  if (grant.from == grant.to && !grant.optional) return Of(grant.from);
  const std::string from = QuotedValue(grant.from);
  const std::string to = QuotedValue(grant.to);
  return {absl::StrCat("{ from = ", from, grant.from == grant.to ? "" : ", to = " + to,
                       grant.optional ? ", optional = true }" : " }"),
          absl::StrCat(R"({"from":)", from, R"(,"to":)", to,
                       grant.optional ? R"(,"optional":true})" : "}")};
}

template <typename T>
Text Of(const std::vector<T>& list) {
  Strings toml;
  Strings json;
  for (const T& each : list) {
    Text text = Of(each);
    toml.push_back(std::move(text.toml));
    json.push_back(std::move(text.json));
  }
  return {"[" + absl::StrJoin(toml, ", ") + "]", "[" + absl::StrJoin(json, ",") + "]"};
}

Text Of(const RefsByRepository& rules) {
  Strings toml;
  Strings json;
  for (const auto& [repository, refs] : rules) {
    toml.push_back(absl::StrCat(QuotedValue(repository), " = ", Of(refs).toml));
    json.push_back(absl::StrCat(QuotedValue(repository), ":", Of(refs).json));
  }
  return {"{ " + absl::StrJoin(toml, ", ") + " }", "{" + absl::StrJoin(json, ",") + "}"};
}

template <typename T>
Text Of(const std::optional<T>& value) {
  return value ? Of(*value) : Text();
}

Text Size(std::optional<uint64_t> bytes) {
  if (!bytes) return {};
  int unit = 0;
  while (unit < 3 && *bytes % (uint64_t{1} << (10 * unit + 20)) == 0) ++unit;
  const double count = static_cast<double>(*bytes) / static_cast<double>(1ULL << (10 * unit + 10));
  return Of(absl::StrFormat("%.16g%c", count, "KMGT"[unit]));
}

class Lister {
 public:
  explicit Lister(const Access& access) : access_(access), profile_(access.profile) {}

  std::vector<Setting> List() {
    for (const Slot& slot : SlotsOf(profile_)) {
      if (slot.key.shown.if_unset == nullptr || !slot.InForce()) continue;
      if (BackendOf(profile_).remote && absl::c_linear_search(kConfinement, slot.key.table()))
        continue;
      std::visit([&](auto value) { Add(slot, *value); }, slot.Get());
    }
    return std::move(settings_);
  }

 private:
  // The tables that mean nothing on another machine.
  static constexpr absl::string_view kConfinement[] = {"workspace", "filesystem", "network",
                                                       "syscalls"};

  void Put(const Slot& slot, Text text) {
    const std::string name = slot.Name();
    if (slot.secret.empty()) {
      settings_.push_back({absl::StrSplit(name, '.'), std::move(text.toml), std::move(text.json),
                           slot.key.shown.if_unset, profile_.origins.Find(name)});
    } else if (!slot.IsDefault()) {
      AddEntry(absl::StrSplit(name, '.'), std::move(text));
    }
  }

  template <typename T>
  void Add(const Slot& slot, const T& value) {
    Put(slot, Of(value));
  }

  void Add(const Slot& slot, const std::string& text) {
    const bool blank = slot.key.name == "description" && HoldsToken(text);
    Put(slot, text.empty() ? Text() : Of(blank ? std::string(kBlank) : text));
  }

  void Add(const Slot& slot, const Strings& words) {
    Put(slot, Of(slot.key.paths.kind == PathRole::kProgram ? WithoutTokens(words) : words));
  }

  void Add(const Slot& slot, std::optional<std::vector<Strings>> commands) {
    if (commands) {
      for (Strings& words : *commands) words = WithoutTokens(words);
    }
    Put(slot, Of(commands));
  }

  void Add(const Slot& slot, const std::optional<size_t>& number) {
    Put(slot, absl::EndsWith(slot.key.shown.field, "_bytes") ? Size(number) : Of(number));
  }

  void Add(const Slot& slot, const SshAgent& agent) { Put(slot, Of(KeysOf(agent))); }

  // Each secret's keys follow.
  void Add(const Slot&, const std::map<std::string, SecretSource>&) {}

  void Add(const Slot& slot, const std::map<std::string, std::string>& table) {
    for (const auto& [name, value] : table) {
      const bool blank = slot.key.table() == "env" && IsLiteralCredential(name, value);
      AddEntry(EntryKey(slot, name), Of(blank ? std::string(kBlank) : value));
    }
  }

  void Add(const Slot& slot, const std::vector<Grant>& grants) {
    if (slot.key.paths.kind != PathRole::kCopied) return Put(slot, Of(grants));
    for (const Grant& copy : grants) {
      AddEntry(EntryKey(slot, copy.to.substr(access_.home.size() + 1)), Of(copy.from));
    }
  }

  static Strings EntryKey(const Slot& slot, const std::string& entry) {
    Strings key = absl::StrSplit(slot.key.name, '.');
    key.push_back(entry);
    return key;
  }

  // Of a table whose keys the policy chooses.
  void AddEntry(Strings key, Text text) {
    if (text.toml.empty()) return;
    Setting setting = {key, std::move(text.toml), std::move(text.json)};
    for (; !setting.origin && !key.empty(); key.pop_back()) {
      setting.origin = profile_.origins.Find(absl::StrJoin(key, "."));
    }
    settings_.push_back(std::move(setting));
  }

  const Access& access_;
  const Profile& profile_;
  std::vector<Setting> settings_;
};

}  // namespace

std::string Setting::Name() const { return absl::StrJoin(key, "."); }

std::vector<Setting> SettingsOf(const Access& access) { return Lister(access).List(); }

std::string QuotedValue(absl::string_view text) {
  std::string quoted = "\"";
  for (const char c : ToUtf8(text)) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') {
      absl::StrAppendFormat(&quoted, "\\u%04x", c);
      continue;
    }
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

}  // namespace spawnd::policy
