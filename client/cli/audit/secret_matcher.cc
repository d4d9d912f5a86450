#include "client/cli/audit/secret_matcher.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "audit/reader/policies.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/ssh/key.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/console.h"
#include "policy/model/credentials.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/keys/key.h"
#include "policy/model/parse/values/values.h"

namespace spawnd::cli {
namespace {

using audit::Field;
using audit::List;
using audit::Text;
using audit::Value;

// The name of what may be any key: a forwarded agent, or an ssh backend with no identity.
constexpr char kAnyKey[] = "SHA256:*";

bool Overlap(const std::set<std::string>& few, const std::set<std::string>& many) {
  return absl::c_any_of(few, [&many](const std::string& name) { return many.contains(name); });
}

std::string PrivateHalf(const std::string& key) {
  return std::string(absl::StripSuffix(key, ".pub"));
}

bool Inherits(const policy::Profile& profile, const std::string& name) {
  const policy::Env& env = profile.env;
  return AnyGlobMatches(env.inherit, name) && !AnyGlobMatches(env.unset, name) &&
         !AnyGlobMatches(env.allow, name) && !env.set.contains(name) &&
         !profile.secrets.contains(name);
}

}  // namespace

SecretMatcher::SecretMatcher(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    Asked& asked = asked_.emplace_back(Asked{word});
    if (word.empty()) continue;
    for (const char* kind : {"", "credential:", "command:", "logins.", "login:", "ssh:"})
      asked.spellings.insert(kind + word);
    if (word == "aws" || word == policy::kAwsKeyId || word == "AWS_SESSION_TOKEN")
      asked.spellings.insert(policy::kAwsSecretKey);
    if (word.starts_with("SHA256:")) asked.spellings.insert(kAnyKey);
    const std::string path = policy::ExpandHome(word, HomeDirectory());
    Spell(asked, AbsolutePath(path).value_or(path));
  }
}

void SecretMatcher::Spell(Asked& asked, const std::string& path) {
  AddFile(asked.spellings, NormalizePath(path));
  const Names& keys = FingerprintsOf(path);
  asked.spellings.insert(keys.begin(), keys.end());
  if (!keys.empty() || absl::StrContains(path, "/.ssh/id_")) asked.spellings.insert(kAnyKey);
}

void SecretMatcher::AddFile(Names& names, const std::string& path) {
  if (!path.empty()) names.insert({"file:" + path, "file:" + Real(path)});
}

const std::string& SecretMatcher::Real(const std::string& path) {
  const auto [entry, is_new] = real_.try_emplace(path);
  if (is_new) entry->second = RealPath(path);
  return entry->second;
}

const SecretMatcher::Names& SecretMatcher::FingerprintsOf(const std::string& key) {
  constexpr size_t kMaxBytes = 1 << 20;
  const auto [entry, is_new] = fingerprints_.try_emplace(PrivateHalf(key));
  if (!is_new) return entry->second;
  const absl::StatusOr<UniqueFd> file = OpenRegularFile(Real(entry->first + ".pub"));
  const std::string text = file.ok() ? ReadAll(file->get(), kMaxBytes).value_or("") : "";
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    if (const std::optional<SshKey> found = ParseKeyLine(line))
      entry->second.insert(SshFingerprint(found->plain));
  }
  return entry->second;
}

SecretMatcher::Held SecretMatcher::KeyAt(const std::string& path) {
  Held key = {.identities = FingerprintsOf(path)};
  key.identities.insert(kAnyKey);
  for (const char* half : {"", ".pub"}) AddFile(key.names, PrivateHalf(path) + half);
  return key;
}

std::vector<SecretMatcher::Held> SecretMatcher::HeldIn(const Value& fields) {
  std::vector<Held> all;
  const auto add_secret = [&all](const Value& secret, const char* id_key) {
    const std::string id = Text(secret, id_key);
    Held& held = all.emplace_back(Held{.source = Text(secret, "source")});
    held.names = {Text(secret, "name"), id, held.source};
    const Value::array_t& files = List(secret, "files");
    for (const Value& file : files) held.names.insert("file:" + Text(file));
    // The last is where its links led.
    if (held.source.starts_with("file:") && !files.empty())
      held.identities = {"file:" + Text(files.back())};
    if (held.source.starts_with("credential:")) held.identities = {held.source};
    if (id.starts_with(held.source + "#")) held.identities = {id};
  };
  if (fields.contains("secret") || Text(fields, "event") == "logout") add_secret(fields, "secret");
  for (const Value& secret : List(fields, "secrets")) add_secret(secret, "id");
  if (fields.contains("key")) all.push_back({{Text(fields, "key")}, {kAnyKey}});

  const Value& agent = Field(fields, "ssh_agent");
  if (Text(agent, "mode") == "forward") all.push_back({{"ssh-agent", kAnyKey}});
  Names keys;
  for (const Value& key : List(agent, "keys")) keys.insert(Text(key));
  for (const std::string& key : keys) all.push_back({{key}, {kAnyKey}});
  for (const Value& file : List(agent, "files")) {
    Held& key = all.emplace_back(KeyAt(Text(file)));
    // This is what the file held then.
    if (keys.size() == 1) key.identities.insert(*keys.begin());
  }

  const Value& login = Field(fields, "login");
  if (!login.is_null()) all.push_back({{Text(login, "id")}});
  for (const Value& file : List(login, "files")) {
    const Names& now = FingerprintsOf(Text(file));
    all.emplace_back(KeyAt(Text(file))).names.insert(now.begin(), now.end());
  }
  return all;
}

SecretMatcher::Held SecretMatcher::SecretOf(const policy::SecretSource& secret,
                                            const policy::Holding& holding) {
  Held held = {.source = policy::SourceOf(secret)};
  held.names = {holding.name, holding.id, holding.key, held.source};
  AddFile(held.names, secret.file);
  if (!secret.file.empty()) held.identities = {"file:" + Real(secret.file)};
  if (!secret.credential.empty()) held.identities = {held.source};
  if (secret.command.empty()) return held;
  // The archive lacks a value that is written in the policy, so only its name tells it from others.
  held.identities = {absl::StrCat("run:", absl::StrJoin(secret.command, "\n"),
                                  policy::EchoesItsArguments(secret.command) ? holding.name : "")};
  // Any other default id may stand for another command in another policy.
  if (secret.id.empty() && holding.id != held.source && policy::NamesAnEntry(secret))
    held.identities.insert(holding.id);
  held.names.insert(held.identities.begin(), held.identities.end());
  for (const std::string& word : secret.command) {
    if (word.empty() || word.starts_with('-') || word == policy::kBlank) continue;
    held.names.insert(word);
    AddFile(held.names, NormalizePath(JoinPath(secret.directory, word)));
  }
  return held;
}

void SecretMatcher::LearnProfile(const std::string& hash, const policy::Review& review,
                                 const policy::Access& access) {
  using Kind = policy::Holding::Kind;
  const policy::Profile& profile = access.profile;
  for (const policy::Holding& one : policy::HoldingsOf(review, access)) {
    const auto secret = profile.secrets.find(one.name);
    if (secret != profile.secrets.end() &&
        (one.kind == Kind::kSecret || one.kind == Kind::kPlaceholder)) {
      const Held& held = *held_.insert(SecretOf(secret->second, one)).first;
      // Only the archive has a command's arguments. A file's path depends on whose policy it is.
      if (secret->second.file.empty()) {
        slots_.try_emplace({hash, profile.name, one.name}, &held);
      } else {
        slots_.try_emplace({hash, profile.name, one.name}, &*held_.insert(Held{{one.key}}).first);
      }
      continue;
    }
    const bool is_key = one.kind == Kind::kAgentKey || one.kind == Kind::kLogin;
    Held held = {.names = {one.name, one.id}};
    if (is_key && !one.source.empty()) {
      Held key = KeyAt(one.source);
      key.names.insert(FingerprintsOf(one.source).begin(), FingerprintsOf(one.source).end());
      held_.insert(std::move(key));
    } else {
      AddFile(held.names, one.source);
      if (one.kind == Kind::kAgentKey && one.name.empty()) held.names.insert(kAnyKey);
      if (one.kind == Kind::kLogin) AddUnrecorded({hash, profile.name, ""}, {kAnyKey});
    }
    // Records have an env file's true names. "*" would make any slip of the pen a known one.
    for (const Asked& asked : asked_) {
      if (one.kind == Kind::kEnvFile && one.name != "*" && GlobMatches(one.name, asked.word))
        held.names.insert(asked.word);
    }
    const bool droppable =
        one.kind == Kind::kLiteral || (one.kind == Kind::kInherited && !one.possibly);
    if (!is_key && one.kind != Kind::kEnvFile)
      AddUnrecorded({hash, profile.name, droppable ? one.name : ""}, held.names);
    held_.insert(std::move(held));
  }
  for (const Asked& asked : asked_) {
    const std::string& name = asked.word;
    if (policy::IsVariableName(name) && Inherits(profile, name))
      AddUnrecorded({hash, profile.name, policy::IsCredentialName(name) ? name : ""}, {name});
  }
}

void SecretMatcher::AddUnrecorded(const Slot& slot, const Names& names) {
  held_.insert(Held{names});
  unrecorded_[slot].insert(names.begin(), names.end());
}

// A credential that no source names: a file that a profile is given.
void SecretMatcher::LearnFile(const std::string& hash, const policy::Access& access,
                              policy::GrantedFiles& granted, const std::string& word,
                              const std::string& path) {
  if (!granted.Find(access, path)) return;
  // Each way by itself, since a narrowed run may lack some.
  policy::Access part = access;
  const std::string& profile = access.profile.name;
  for (const policy::Grant& copy : access.profile.filesystem.home_files) {
    part.profile.filesystem.home_files = {copy};
    const std::optional<policy::Holding> file = granted.Find(part, path);
    if (file && file->key == "filesystem.home_files")
      AddUnrecorded({hash, profile, std::string(absl::StripPrefix(copy.to, access.home + "/"))},
                    {word});
  }
  part.profile.filesystem.home_files.clear();
  const std::optional<policy::Holding> file = granted.Find(part, path);
  if (file && file->key == "workspace.roots") {
    in_workspaces_[{hash, profile, ""}].emplace(word, path);
  } else if (file) {
    AddUnrecorded({hash, profile, ""}, {word});
  }
}

absl::Status SecretMatcher::LearnPolicy(const std::string& directory, const audit::Record& record) {
  ASSIGN_OR_RETURN(const audit::ArchivedPolicy archived, audit::PolicyOf(directory, record));
  policy::ReviewOptions options = {
      .offline = true, .system = archived.system, .files = &archived.files};
  if (!archived.system) {
    options.user = archived.owner;
    options.home = archived.home;
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<policy::Review> review,
                   policy::Review::Load(archived.files.front().path, options));
  for (const auto& [name, access] : review->profiles())
    LearnProfile(archived.hash, *review, access);
  const std::string home = archived.system ? HomeDirectory() : archived.home;
  for (const Asked& asked : asked_) {
    if (asked.word.empty()) continue;
    const std::string path = NormalizePath(
        JoinPath(Dirname(archived.files.front().path), policy::ExpandHome(asked.word, home)));
    policy::GrantedFiles granted(*review, asked.word);
    for (const auto& [name, access] : review->profiles())
      LearnFile(archived.hash, access, granted, asked.word, path);
  }
  return absl::OkStatus();
}

absl::Status SecretMatcher::Learn(const std::string& path, const audit::Record& record) {
  const Value& fields = record.fields;
  if (asked_.empty()) return absl::OkStatus();
  if (Text(fields, "event") != "policy") {
    for (Held& held : HeldIn(fields)) held_.insert(std::move(held));
    return absl::OkStatus();
  }
  const std::string directory = Dirname(path);
  const std::string home = Text(fields, "home");
  const Value::array_t& files = List(fields, "files");
  if (files.empty() ||
      !policies_
           .insert(absl::StrCat(directory, Text(fields, "policy"), Text(fields, "files"), home))
           .second) {
    return absl::OkStatus();
  }
  // A path may be given as the policy would write it.
  for (Asked& asked : asked_) {
    if (!asked.word.empty())
      Spell(asked, JoinPath(Dirname(Text(files[0])), policy::ExpandHome(asked.word, home)));
  }
  const absl::Status learnt = LearnPolicy(directory, record);
  if (!absl::IsNotFound(learnt)) return learnt;
  // A shipper sends only the records.
  if (incomplete_.insert(directory).second) {
    Complain(absl::StrCat(
        "an archived policy is missing from ", Printable(directory),
        ", so its secrets go only by the names in the records. Copy `policies` there too."));
  }
  return absl::OkStatus();
}

bool SecretMatcher::IsAsked(const Held& held) {
  bool any = false;
  for (Asked& asked : asked_) {
    if (Overlap(held.names, asked.spellings)) any = asked.known = true;
  }
  return any;
}

void SecretMatcher::Settle() {
  for (const Asked& asked : asked_) wanted_.insert(asked.spellings.begin(), asked.spellings.end());
  for (const Held& held : held_) {
    if (IsAsked(held)) wanted_.insert(held.identities.begin(), held.identities.end());
  }
  wanted_.erase("");
  // A use does not say where its file's links lead, and the spawn before it does.
  for (const Held& held : held_) {
    if (held.source.starts_with("file:") && Overlap(held.identities, wanted_))
      wanted_sources_.insert(held.source);
  }
}

bool SecretMatcher::IsWanted(const Slot& slot) const {
  const auto found = slots_.find(slot);
  return found != slots_.end() && Overlap(found->second->names, wanted_);
}

bool SecretMatcher::IsInWorkspace(const Value& fields) {
  const auto files = in_workspaces_.find({Text(fields, "policy"), Text(fields, "profile"), ""});
  if (files == in_workspaces_.end()) return false;
  Names places = {Text(fields, "workspace")};
  for (const Value& added : List(fields, "add_dirs")) places.insert(Text(added, "path"));
  places.erase("");
  bool any = false;
  for (Asked& asked : asked_) {
    const auto file = files->second.find(asked.word);
    if (file == files->second.end()) continue;
    for (const std::string& place : places) {
      if (IsWithin(file->second, place) || IsWithin(Real(file->second), place))
        any = asked.known = true;
    }
  }
  return any;
}

bool SecretMatcher::HadUnrecorded(const Value& fields) const {
  const Value& only = Field(Field(fields, "restrict"), "only_secrets");
  const Slot first = {Text(fields, "policy"), Text(fields, "profile"), ""};
  for (auto entry = unrecorded_.lower_bound(first); entry != unrecorded_.end(); ++entry) {
    const Slot& slot = entry->first;
    if (slot[0] != first[0] || slot[1] != first[1]) break;
    const bool given =
        slot[2].empty() || !only.is_array() || absl::c_linear_search(only, Value(slot[2]));
    if (given && Overlap(entry->second, wanted_)) return true;
  }
  return false;
}

bool SecretMatcher::Matches(const Value& fields) {
  bool matches = Text(fields, "event") == "spawn" && IsInWorkspace(fields);
  for (const Held& held : HeldIn(fields)) matches |= IsAsked(held) || Overlap(held.names, wanted_);
  const auto is_wanted = [&](const Value& secret) {
    return IsWanted({Text(fields, "policy"), Text(fields, "profile"), Text(secret, "name")});
  };
  if (matches) return true;
  if (fields.contains("secret"))
    return is_wanted(fields) || wanted_sources_.contains(Text(fields, "source"));
  return Text(fields, "event") == "spawn" &&
         (HadUnrecorded(fields) || absl::c_any_of(List(fields, "secrets"), is_wanted));
}

absl::Status SecretMatcher::CheckKnown() const {
  for (const Asked& asked : asked_) {
    if (asked.known) continue;
    return absl::NotFoundError(absl::StrCat(
        "no policy or record in the log has a secret with the id, name, source or fingerprint ",
        Quoted(asked.word), ". `spawnctl policy explain PROFILE` lists a profile's."));
  }
  return absl::OkStatus();
}

}  // namespace spawnd::cli
