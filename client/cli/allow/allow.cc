// spawnctl allow: adds hosts, registries and toolchains to a profile.

#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/allow/hosts.h"
#include "client/cli/allow/registries.h"
#include "client/cli/allow/registry_url.h"
#include "client/cli/allow/toolchains.h"
#include "client/cli/commands.h"
#include "client/cli/edit/policy_editor.h"
#include "client/cli/edit/toml/splice.h"
#include "client/cli/json.h"
#include "client/cli/policy/common.h"
#include "policy/model/parse/values/values.h"
#include "policy/plan/state/names.h"

namespace spawnd::cli {
namespace {

using policy::HostRule;
using policy::Network;
using policy::Strings;

absl::StatusOr<HostRule> HostOfWord(const std::string& word) {
  const bool is_preset = absl::c_linear_search(kPresets, "@" + word);
  if (is_preset || absl::c_linear_search(kToolchains, word)) {
    return absl::InvalidArgumentError(absl::StrCat("did you mean `", is_preset ? "@" : "--tool ",
                                                   word, "`? For a host of that name, give ", word,
                                                   ":443."));
  }
  if (std::optional<HostRule> rule = policy::ParseRoute(word)) return *rule;
  // The parser of the command line takes the brackets off "[::1]".
  if (std::optional<HostRule> rule = policy::ParseHostRule("[" + word + "]")) return *rule;
  if (const std::optional<RegistryUrl> url = ParseRegistryUrl(word)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a whole host is allowed, and not one URL. Give ", url->host.ToString(), " alone."));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      absl::StrContains(word, '@') ? "a word with \"@\" in it" : Quoted(word),
      " is no host. Give one as in example.com, '*.example.com', db.example.com:5432 or @npm."));
}

// One command's edits of one profile.
class Allowance {
 public:
  Allowance(PolicyEditor& editor, const policy::Access& access)
      : editor_(editor),
        name_(access.profile.name),
        profile_(access.profile),
        tools_(editor.before().policy()),
        settings_(editor, access) {}

  absl::Status AddWords(const Strings& words) {
    if (words.empty()) return absl::OkStatus();
    std::vector<HostRule> hosts;
    for (const std::string& word : words) {
      if (word.starts_with('@')) continue;
      ASSIGN_OR_RETURN(hosts.emplace_back(), HostOfWord(word));
    }
    for (const std::string& word : std::set(words.begin(), words.end())) {
      if (!word.starts_with('@')) continue;
      ASSIGN_OR_RETURN(const Registry registry,
                       FindRegistry(word, tools_, Dirname(editor_.before().path())));
      hosts.insert(hosts.end(), registry.hosts.begin(), registry.hosts.end());
      notes_.insert(notes_.end(), registry.notes.begin(), registry.notes.end());
      if (profile_.backend.type != policy::Backend::Type::kSsh) {
        RETURN_IF_ERROR(settings_.Add(registry.settings, notes_));
      }
    }
    return AddHosts(hosts);
  }

  absl::Status AddToolchain(const std::string& tool) {
    if (profile_.backend.type != policy::Backend::Type::kLocal) {
      return absl::FailedPreconditionError(absl::StrCat(
          Who(), " runs on another machine or in an image. Install ", tool, " there."));
    }
    ASSIGN_OR_RETURN(const Toolchain toolchain, FindToolchain(tool, tools_));
    policy::Filesystem& files = profile_.filesystem;
    Strings read;
    for (const std::string& path : toolchain.read) {
      const auto shows = [&path](const policy::Grant& grant) {
        return grant.to == grant.from && IsWithin(path, grant.from);
      };
      if (absl::c_any_of(files.read, shows) || absl::c_any_of(files.write, shows)) continue;
      files.read.push_back({.from = path, .to = path});
      read.push_back(TomlString(path));
    }
    RETURN_IF_ERROR(AppendAtStart("filesystem.read", read));
    RETURN_IF_ERROR(AppendAtStart("filesystem.hide", Missing(toolchain.hide, files.hide)));
    RETURN_IF_ERROR(HideFromHeirs(toolchain));
    RETURN_IF_ERROR(AppendAtStart("env.path", Missing(toolchain.path, profile_.env.path)));
    for (const auto& [variable, value] : toolchain.variables) {
      const auto [entry, is_new] = profile_.env.set.emplace(variable, value);
      at_start_ |= is_new;
      if (is_new) {
        RETURN_IF_ERROR(editor_.Set(name_, "env.set." + variable, TomlString(value)));
      } else if (entry->second != value) {
        notes_.push_back(
            absl::StrCat("Its env.set.", variable, " stays as it is. Yours is ", value, "."));
      }
    }
    RETURN_IF_ERROR(AddStore(tool, toolchain.store));
    return settings_.Add(toolchain.settings, notes_);
  }

  absl::StatusOr<int> Finish(bool json) {
    RETURN_IF_ERROR(CheckDraft());
    ASSIGN_OR_RETURN(const PolicyEditor::Outcome outcome, editor_.Save());
    settings_.Keep(notes_);
    if (at_start_) {
      notes_.emplace_back(
          "Commands get this from their next start. Those that are running do not.");
    }
    std::string text = outcome.report;
    if (outcome.files.empty())
      text.insert(0, absl::StrCat("The policy stays as it is: ", Who(), " has that already.\n"));
    for (const std::string& note : notes_) absl::StrAppend(&text, Printable(note), "\n");
    const int code = json ? ReportJson(ToJson(outcome)) : Report(text);
    RETURN_IF_ERROR(outcome.reload);
    return code;
  }

 private:
  std::string Who() const { return "profile " + Quoted(name_); }

  // Adds to `present` what it lacks of `wanted`, and returns that as TOML.
  static Strings Missing(const Strings& wanted, Strings& present) {
    Strings values;
    for (const std::string& entry : wanted) {
      if (absl::c_linear_search(present, entry)) continue;
      present.push_back(entry);
      values.push_back(TomlString(entry));
    }
    return values;
  }

  // A profile with a list of its own would inherit the grant alone.
  absl::Status HideFromHeirs(const Toolchain& toolchain) {
    ASSIGN_OR_RETURN(const std::unique_ptr<policy::Review> draft, editor_.Draft());
    for (const auto& [name, heir] : draft->profiles()) {
      policy::Filesystem files = heir.profile.filesystem;
      const auto is_its = [&toolchain](const policy::Grant& grant) {
        return absl::c_linear_search(toolchain.read, grant.from);
      };
      if (absl::c_none_of(files.read, is_its)) continue;
      RETURN_IF_ERROR(editor_.Append(name, "filesystem.hide", Missing(toolchain.hide, files.hide)));
    }
    return absl::OkStatus();
  }

  // For a key that no running sandbox takes on.
  absl::Status AppendAtStart(const char* key, const Strings& values) {
    at_start_ |= !values.empty();
    return editor_.Append(name_, key, values);
  }

  absl::Status AddHosts(const std::vector<HostRule>& hosts) {
    Network& network = profile_.network;
    if (network.mode == Network::Mode::kHost) {
      notes_.push_back(absl::StrCat("With network.mode = \"host\", it reaches every host."));
      return absl::OkStatus();
    }
    Strings entries;
    for (const HostRule& host : hosts) {
      if (const HostRule* rule = DenierOf(network, host)) {
        return absl::FailedPreconditionError(
            absl::StrCat(Who(), " has ", Quoted(rule->ToString()), " in network.deny, which wins. ",
                         "To allow ", host.ToString(), ", first take that out."));
      }
      if (OpensAllOf(network.allow, host)) continue;
      network.allow.push_back(host);
      entries.push_back(TomlString(host.ToString()));
    }
    asked_ = hosts;
    if (network.mode == Network::Mode::kNone) {
      at_start_ = true;
      RETURN_IF_ERROR(editor_.Set(name_, "network.mode", TomlString("proxy")));
    }
    return editor_.Append(name_, "network.allow", entries);
  }

  // A worker that could write the user's own store could change every project's packages.
  absl::Status AddStore(const std::string& tool, const std::string& store) {
    const auto covers = [&store](const policy::Grant& grant) { return IsWithin(store, grant.to); };
    if (store.empty() || absl::c_any_of(profile_.filesystem.write, covers)) return absl::OkStatus();
    const policy::BrokerConfig& config = editor_.before().config();
    if (config.system) {
      return absl::FailedPreconditionError(
          absl::StrCat("a system broker's callers cannot share one store of ", tool,
                       "'s. Grant each user's with filesystem.write."));
    }
    const std::string own = absl::StrCat(DirectoryOf("XDG_DATA_HOME", ".local/share"), "/spawnd/",
                                         tool, "/", name_, PolicyTag(config));
    RETURN_IF_ERROR(MakeDirectories(own, 0700));
    profile_.filesystem.write.push_back({.from = own, .to = store});
    return AppendAtStart("filesystem.write", {absl::StrCat("{ from = ", TomlString(own),
                                                           ", to = ", TomlString(store), " }")});
  }

  absl::Status CheckDraft() const {
    const policy::Review& before = editor_.before();
    ASSIGN_OR_RETURN(const std::unique_ptr<policy::Review> draft, editor_.Draft());
    for (const auto& [name, now] : draft->profiles()) {
      const policy::Access& old = before.profiles().at(name);
      if (old.profile == now.profile) continue;
      RETURN_IF_ERROR(settings_.CheckReplacesNothing(old, now));
      if (old.profile.network.mode != now.profile.network.mode) {
        RETURN_IF_ERROR(CheckOpensNoMore(now.profile));
      }
      const absl::Status planned = draft->Plan(now).status();
      if (planned.ok() || !before.Plan(old).ok()) continue;
      return absl::FailedPreconditionError(
          absl::StrCat("the policy was left as it is, because every spawn would be refused: ",
                       planned.message()));
    }
    return absl::OkStatus();
  }

  // Entries that mean nothing without a proxy come to life with one.
  absl::Status CheckOpensNoMore(const policy::Profile& profile) const {
    std::vector<HostRule> opened = profile.network.allow;
    for (const policy::Login& login : policy::AgentLogins(profile)) {
      opened.push_back({.host = login.host, .port = login.port});
    }
    for (const HostRule& rule : opened) {
      if (OpensAllOf(asked_, rule)) continue;
      return absl::FailedPreconditionError(absl::StrCat(
          "profile ", Quoted(profile.name), " has no network, and with one it would also reach ",
          rule.ToString(), ", which its policy names. If that is meant, give that host too."));
    }
    return absl::OkStatus();
  }

  Json ToJson(const PolicyEditor::Outcome& outcome) const {
    Json changes = Json::array();
    for (const policy::Change& change : outcome.changes) {
      changes.push_back({{"direction", NameOf(change.direction)},
                         {"profile", change.profile},
                         {"key", change.key},
                         {"message", change.message}});
    }
    return {{"files", outcome.files},
            {"changes", std::move(changes)},
            {"also_changed", outcome.heirs},
            {"reloaded", outcome.reloaded},
            {"notes", notes_}};
  }

  PolicyEditor& editor_;
  const std::string name_;
  policy::Profile profile_;  // With what has been added.
  const UserTools tools_;
  SettingsFiles settings_;
  std::vector<HostRule> asked_;
  bool at_start_ = false;
  Strings notes_;
};

absl::StatusOr<int> Allow(const Arguments& arguments) {
  RETURN_IF_ERROR(CheckNotInSandbox());
  ASSIGN_OR_RETURN(const std::string path, PolicyInUse(arguments));
  ASSIGN_OR_RETURN(const std::unique_ptr<PolicyEditor> editor, PolicyEditor::Open(arguments, path));
  ASSIGN_OR_RETURN(const policy::Access* access, editor->before().Find(arguments.profile));
  Allowance allowance(*editor, *access);
  RETURN_IF_ERROR(allowance.AddWords(arguments.allow.hosts));
  for (const std::string& tool : arguments.allow.tools) {
    RETURN_IF_ERROR(allowance.AddToolchain(tool));
  }
  return allowance.Finish(arguments.global.json);
}

}  // namespace

int AllowCommand(const Arguments& arguments) {
  const absl::StatusOr<int> code = Allow(arguments);
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace spawnd::cli
