#include "policy/model/parse/schema.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/load/load.h"
#include "policy/model/parse/readers.h"
#include "policy/model/parse/table_reader.h"
#include "policy/model/parse/values/values.h"

namespace spawnd::policy {
namespace {

using V = const Value&;

// A profile's own table, or one inside it.
struct Section {
  std::vector<absl::string_view> names;  // Of its keys and tables, in order.
  std::map<absl::string_view, const Key*> keys;
  std::vector<absl::string_view> nested;  // For the hint, when one of these is written too high.
};
using Sections = std::map<absl::string_view, Section>;  // By Key::table().

Sections MakeSections() {
  Sections sections;
  for (const Key& key : Keys()) {
    const absl::string_view table = key.table();
    const bool is_new = !sections.contains(table);
    sections[table].names.push_back(key.last_part());
    sections[table].keys[key.last_part()] = &key;
    if (table.empty() || table == "secrets.*") continue;
    if (table == "secrets.*.git") {
      if (is_new) sections["secrets.*"].names.emplace_back("git");
      sections["secrets.*"].nested.push_back(key.name.substr(key.name.find("git.")));
      continue;
    }
    if (is_new) sections[""].names.push_back(table.substr(0, table.find('.')));
    if (table != "backend" && !key.secret_kind()) sections[""].nested.push_back(key.name);
  }
  return sections;
}

bool HasItems(V table, absl::string_view key) {
  const std::optional<Value> list = table.Find(key);
  return list && !list->IsEmptyList();
}

class ProfileReader {
 public:
  ProfileReader(Names& names, Profile& profile, bool ceiling = false)
      : names_(names), profile_(profile), ceiling_(ceiling) {}

  // Returns whether all of its keys are known.
  bool Read(V table, absl::string_view name) {
    static const Sections* const sections = new Sections(MakeSections());
    const Section& section = sections->at(name);
    const auto read = [&](V entry) {
      if (name.empty() && entry.key() == "secrets") return ReadSecrets(entry);
      if (name.empty() && entry.key() == "logins") return ReadLogins(entry);
      if (name.empty() && entry.key() == "aws") return ReadAws(entry);
      if (name.empty() && entry.key() == "backend") return ReadBackend(entry);
      if (const auto key = section.keys.find(entry.key()); key != section.keys.end()) {
        return ReadKey(*key->second, entry, {names_, table, secret_}, profile_);
      }
      Read(entry, name.empty() ? entry.key() : absl::StrCat(name, ".", entry.key()));
    };
    if (name == "approvers" && !table.IsTable()) {
      table.Fail("expected a table; put the names in approvers.users or approvers.groups");
      return false;
    }
    if (!ceiling_) return ReadTable(table, section.names, read, section.nested);
    // A key with no bound is read, so that its error can say why, but is never suggested.
    std::vector<absl::string_view> names, unoffered, nested = section.nested;
    if (name.empty()) {
      names = {"version", "brokers"};
      unoffered = {"profiles"};
    }
    for (const absl::string_view each : section.names) {
      const auto key = section.keys.find(each);
      const bool unbounded = key != section.keys.end() && WhyNoBound(*key->second) != nullptr;
      (unbounded ? unoffered : names).push_back(each);
    }
    for (const Key& key : Keys()) {
      if (WhyNoBound(key) != nullptr) std::erase(nested, key.name);
    }
    const auto read_key = [&](V entry) {
      if (entry.key() == "profiles") {
        entry.FailKey("a ceiling bounds every profile alike; write the keys at its top level");
      } else if (entry.key() != "version" && entry.key() != "brokers") {
        read(entry);
      }
    };
    return ReadTable(table, names, read_key, nested, unoffered);
  }

 private:
  // A secret or a backend replaces the inherited one as a whole.
  bool ReadSecret(V table, const std::string& name, SecretSource::Kind kind) {
    secret_ = name;
    profile_.secrets[name] = {.directory = table.directory(), .kind = kind};
    const bool read = Read(table, kSecretTables[static_cast<int>(kind)]);
    const std::optional<Value> command = table.Find("command");
    if (command && EchoesItsArguments(profile_.secrets[name].command)) {
      const std::vector<Value> words = command->Items();
      for (size_t i = 1; i < words.size(); ++i) words[i].Blank(kBlank);
    }
    return read;
  }

  void ReadAnySecret(V table) {
    const auto read = [this](V list) {
      profile_.secrets[kAnySecret].hosts = Each<NetworkEntry>(list);
    };
    if (ReadTable(table, {"hosts"}, read) && !HasItems(table, "hosts"))
      table.Fail(R"(it needs "hosts", the only ones that a secret may be a placeholder for)");
  }

  void ReadSecrets(V table) {
    for (V entry : table.Entries()) {
      if (ceiling_ && entry.key() == kAnySecret) {
        ReadAnySecret(entry);
        continue;
      }
      if (!CheckVariableKey(entry) ||
          !ReadSecret(entry, entry.key(), SecretSource::Kind::kVariable))
        continue;
      const auto has = [&](absl::string_view key) { return entry.Find(key) ? 1 : 0; };
      const int brought = profile_.secrets[entry.key()].from_caller ? 1 : 0;
      if (has("file") + has("command") + has("credential") + brought != 1) {
        entry.Fail(
            R"(a secret needs exactly one of "file", "command", "credential" and from_caller = true)");
      }
      if (const std::optional<Value> cache = entry.Find("cache"); cache && brought != 0)
        cache->Fail(
            "with from_caller each request brings its own value, so none is reused; remove it");
      for (const char* key : {"requests", "ask", "git", "exclusive", "swap_in"}) {
        const std::optional<Value> value = entry.Find(key);
        if (value && !has("hosts")) {
          value->Fail(
              R"(cannot hold for a worker that has the value itself; add "hosts" or remove it)");
        }
      }
    }
  }

  void ReadLogins(V table) {
    for (V entry : table.Entries()) {
      if (!IsWord(entry.key(), "_-") || entry.key().size() > kMaxProfileNameBytes) {
        entry.FailKey(absl::StrCat("a login's name is up to ", kMaxProfileNameBytes,
                                   R"( letters, digits, "_" and "-")"));
      } else if (ReadSecret(entry, kLoginPrefix + entry.key(), SecretSource::Kind::kLogin) &&
                 !(entry.Find("token_url") && HasItems(entry, "hosts"))) {
        entry.Fail(R"(a login needs "token_url", and "hosts", where its tokens are used)");
      }
    }
  }

  void ReadAws(V table) {
    if (ReadSecret(table, kAwsSecretKey, SecretSource::Kind::kAws) &&
        !(table.Find("command") && HasItems(table, "hosts"))) {
      table.Fail(R"(it needs "command", which prints a lease, and "hosts", where that is used)");
    }
  }

  void ReadBackend(V table) {
    profile_.backend = {};
    if (!Read(table, "backend") || ceiling_) return;
    const std::optional<Value> type = table.Find("type");
    if (type && !type->Is(BackendOf(profile_).name)) return;  // It has been reported.
    CompleteBackend(table, profile_.backend);
  }

  Names& names_;
  Profile& profile_;
  const bool ceiling_;
  std::string secret_;  // The one that is being read.
};

Strings AsWritten(V list) {
  Strings names;
  if (!list.IsList()) return names;
  for (V item : list.Items()) {
    names.push_back(item.IsString() ? item.String().value_or("")
                                    : absl::StrCat(item.Integer().value_or(0)));
  }
  return names;
}

CallerRule ReadCaller(V table, Names& names) {
  CallerRule rule = {.line = table.value_line()};
  const bool all_known = ReadTable(table, {"users", "groups", "profiles", "concurrent"}, [&](V v) {
    if (v.key() == "users") {
      rule.users = names.Users(v);
      rule.user_names = AsWritten(v);
    } else if (v.key() == "groups") {
      rule.groups = names.Groups(v);
      rule.group_names = AsWritten(v);
    } else if (v.key() == "profiles") {
      rule.profiles = names.ProfilePatterns(v);
    } else {
      rule.concurrent = Count(v);
    }
  });
  if (all_known && !HasItems(table, "users") && !HasItems(table, "groups")) {
    table.Fail(R"(this rule matches nobody; name someone in "users" or "groups")");
  }
  if (all_known && !table.Find("profiles")) {
    table.Fail(R"(a rule needs "profiles", the list of those that it grants)");
  }
  return rule;
}

}  // namespace

const char* WhyNoBound(const Key& key) {
  const absl::string_view last = key.last_part();
  if (key.name == "env.set") return "no value is wider than another, so it has no bound; remove it";
  const bool inert = key.name == "description" || key.name == "extends" || key.name == "accept" ||
                     key.name == "network.quiet" ||
                     (key.secret_kind() && (last == "id" || last == "as_file"));
  return inert ? "it gives no access, so a ceiling cannot bound it; remove it" : nullptr;
}

TopLevel ReadTopLevel(V root, bool is_main_file) {
  TopLevel top;
  ReadTable(root, {"version", "include", "callers", "profiles"}, [&](V v) {
    if (v.key() == "version") {
      if (v.Integer() != 1) v.Fail("this version of spawnd reads only version = 1, with no quotes");
    } else if (v.key() == "profiles") {
      top.profiles = v.Entries();
    } else if (!is_main_file) {
      v.FailKey("only the main policy file may have " + Quoted(v.key()) + "; move it there");
    } else if (v.key() == "include") {
      top.includes = v.Items();
    } else {
      top.callers = v;
    }
  });
  if (is_main_file && !root.Find("version")) {
    root.FailKey("the policy has no version; put version = 1 on its first line");
  }
  return top;
}

std::vector<CallerRule> ReadCallers(V list, Names& names) {
  std::vector<CallerRule> rules;
  if (list.IsTable()) {
    list.Fail("expected a list of rules; start each with [[callers]], in double brackets");
    return rules;
  }
  for (V table : list.Items()) rules.push_back(ReadCaller(table, names));
  return rules;
}

void ReadCeilingKeys(V root, Names& names, Profile& profile) {
  ProfileReader(names, profile, /*ceiling=*/true).Read(root, "");
}

void ReadProfile(V table, Names& names, Profile& profile) {
  ProfileReader(names, profile).Read(table, "");
}

}  // namespace spawnd::policy
