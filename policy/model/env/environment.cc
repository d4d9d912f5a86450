#include "policy/model/env/environment.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/inside.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/env/dotenv.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

bool Matches(const Strings& patterns, const std::string& name) {
  return name != kAgentVariable && absl::c_any_of(patterns, [&](const std::string& pattern) {
           return GlobMatches(pattern, name);
         });
}

Strings NetworkNames(const Profile& profile) {
  if (profile.network.mode != Network::Mode::kProxy) return {};
  Strings names(std::begin(kProxyVariables), std::end(kProxyVariables));
  if (HasAuthorities(profile)) {
    names.insert(names.end(), std::begin(kCertificateVariables), std::end(kCertificateVariables));
  }
  return names;
}

// For `inherit` and `from_caller`. Outside, the variables that spawnd sets describe another sandbox
// or another network, so no glob lets them in.
bool MatchesOutside(const Profile& profile, const Strings& patterns, const std::string& name) {
  if (!Matches(patterns, name)) return false;
  const bool ours = name == "SPAWND_PROFILE" || name == "SPAWND_SOCKET" ||
                    name == "SPAWND_MANAGED" || absl::c_linear_search(NetworkNames(profile), name);
  return !ours || absl::c_linear_search(patterns, name);
}

bool IsSecretVariable(const Profile& profile, const std::string& name) {
  const auto aws = profile.secrets.find(kAwsSecretKey);
  return profile.secrets.contains(name) ||
         (aws != profile.secrets.end() &&
          absl::c_linear_search(aws->second.Variables(aws->first), name));
}

bool BelongsToProfile(const Profile& profile, const std::string& name) {
  return IsSecretVariable(profile, name) || Matches(profile.env.allow, name);
}

// Each method but Finish is one layer of the environment.
class Builder {
 public:
  explicit Builder(const Profile& profile) : profile_(profile), env_(profile.env) {}

  absl::Status AddLiterals(const std::map<std::string, std::string>& literals) {
    for (const auto& [name, value] : literals) RETURN_IF_ERROR(Put(name, value));
    return absl::OkStatus();
  }

  absl::Status AddInherited(const Variables& broker) {
    for (const auto& [name, value] : broker) {
      if (IsVariableName(name) && MatchesOutside(profile_, env_.inherit, name) &&
          !BelongsToProfile(profile_, name)) {
        RETURN_IF_ERROR(Put(name, value.Reveal()));
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddOffered(const Variables& offered) {
    for (const auto& [name, value] : offered) {
      if (IsBrought(profile_, name)) continue;
      RETURN_IF_ERROR(CheckOffered(profile_, name));
      RETURN_IF_ERROR(Put(name, value.Reveal(), reason::kInvalidRequest));
    }
    return absl::OkStatus();
  }

  absl::Status AddFiles(const std::vector<Secret>& contents) {
    if (contents.size() != env_.files.size()) {
      return Refuse(reason::kSourceUnavailable, Who(), ": its env files were not all read");
    }
    Dotenv dotenv;
    for (size_t i = 0; i < contents.size(); ++i) {
      RETURN_IF_ERROR(dotenv.Add(env_.files[i], contents[i].Reveal()));
    }
    for (const auto& [name, variable] : dotenv.variables()) {
      if (!Matches(env_.allow, name) || IsReplacedLater(name)) continue;
      RETURN_IF_ERROR(variable.fault);
      RETURN_IF_ERROR(Put(name, variable.value.Reveal()));
      secret_names_.insert(name);
      if (variable.value.empty()) continue;
      for (const std::string& file : variable.files) filed_.emplace(name, file);
    }
    return absl::OkStatus();
  }

  absl::Status AddSecrets(const Variables& read, const Variables* offered) {
    for (const auto& [name, source] : profile_.secrets) {
      if (source.token_url || source.withheld ||
          (source.from_caller && IsOverridden(profile_, name))) {
        secret_names_.insert(name);
        continue;
      }
      const Variables& values = source.from_caller && offered != nullptr ? *offered : read;
      const auto value = values.find(name);
      if (value == values.end()) {
        return Refuse(reason::kSourceUnavailable, Who(), ": its secret ", name, " was not read");
      }
      if (source.as_file && !value->second.empty() && !IsOverridden(profile_, name)) {
        files_[name] = value->second.Clone();
        RETURN_IF_ERROR(Put(name, absl::StrCat(kSecretFiles, "/", name)));
      } else {
        RETURN_IF_ERROR(Put(name, value->second.Reveal()));
      }
      // The network fills it in, with the lease's placeholder.
      if (source.kind == SecretSource::Kind::kAws)
        RETURN_IF_ERROR(Put(kAwsKeyId, source.Table(name)));
      secret_names_.insert(name);
    }
    return absl::OkStatus();
  }

  // Puts env.path back in front of a PATH that a later layer replaced. Only `base_path`, which
  // starts with them, has its entries with "~" expanded.
  absl::Status RestoreSearchPath(const std::string& base_path) {
    const absl::string_view current = variables_["PATH"].Reveal();
    if (env_.path.empty() || current == base_path) return absl::OkStatus();
    Strings entries = absl::StrSplit(base_path, ':');
    entries.resize(std::min(entries.size(), env_.path.size()));
    Secret path(absl::StrJoin(entries, ":"));
    if (!current.empty()) path.Append(':');
    path.Append(current);
    RETURN_IF_ERROR(CheckValue("PATH", path.Reveal(), reason::kSourceUnavailable));
    variables_["PATH"] = std::move(path);
    return absl::OkStatus();
  }

  absl::StatusOr<Environment> Finish() && {
    const auto is_unset = [&](const std::string& name) { return Matches(env_.unset, name); };
    std::erase_if(variables_, [&](const auto& variable) { return is_unset(variable.first); });
    std::erase_if(secret_names_,
                  [&](const std::string& name) { return IsOverridden(profile_, name); });
    for (const std::string& pattern : env_.require) RETURN_IF_ERROR(CheckRequired(pattern));
    return Environment{std::move(variables_),
                       {secret_names_.begin(), secret_names_.end()},
                       filed_,
                       std::move(files_)};
  }

 private:
  std::string Who() const { return absl::StrCat("profile ", Quoted(profile_.name)); }

  bool IsReplacedLater(const std::string& name) const {
    return IsSecretVariable(profile_, name) || IsOverridden(profile_, name);
  }

  absl::Status CheckValue(const std::string& name, absl::string_view value,
                          const Reason& if_malformed) const {
    if (absl::StrContains(value, '\0')) {
      return Refuse(if_malformed, Who(), ": the value of ", Quoted(name),
                    " holds a NUL byte, which no variable can; encode it, as base64 for example");
    }
    if (name.size() + value.size() + 2 > kMaxVariableBytes) {
      return Refuse(reason::kLimitExceeded, Who(), ": ", Quoted(name),
                    " is past the limit of 128 KiB for one variable; pass it as a file");
    }
    return absl::OkStatus();
  }

  absl::Status Put(const std::string& name, absl::string_view value,
                   const Reason& if_malformed = reason::kSourceUnavailable) {
    RETURN_IF_ERROR(CheckValue(name, value, if_malformed));
    variables_[name] = Secret(value);
    secret_names_.erase(name);
    return absl::OkStatus();
  }

  absl::Status CheckRequired(const std::string& pattern) const {
    const Strings patterns = {pattern};
    for (const auto& [name, value] : variables_) {
      if (!value.empty() && Matches(patterns, name)) return absl::OkStatus();
    }
    return Refuse(reason::kVariableRequired, Who(), " requires ", pattern, ", which is ",
                  variables_.contains(pattern) ? "empty" : "not set", "; ", HowToSupply(pattern));
  }

  std::string HowToSupply(const std::string& name) const {
    if (Matches(env_.unset, name)) return "take it out of env.unset or env.require";
    if (env_.set.contains(name)) return "give it a value in env.set";
    if (profile_.secrets.contains(name)) return "check the source of that secret";
    if (Matches(env_.allow, name) && !env_.files.empty()) {
      return "give it a value in " + Printable(absl::StrJoin(env_.files, " or "));
    }
    if (!BelongsToProfile(profile_, name)) {
      if (Matches(env_.from_caller, name)) return "the caller must offer it";
      if (Matches(env_.inherit, name)) return "set it in the broker's environment";
    }
    return "supply it through env.files and env.allow, or as a secret";
  }

  const Profile& profile_;
  const Env& env_;
  Variables variables_;
  Variables files_;
  std::set<std::string> secret_names_;
  std::multimap<std::string, std::string> filed_;
};

}  // namespace

bool IsBrought(const Profile& profile, const std::string& name) {
  return profile.secrets.contains(name) && profile.secrets.at(name).from_caller;
}

absl::Status CheckOffered(const Profile& profile, const std::string& name) {
  // Not quoted: it may be a whole NAME=VALUE.
  if (!IsVariableName(name)) {
    return Refuse(reason::kVariableNotAllowed,
                  "the request offers a bad name: ", kVariableNameRule);
  }
  const auto refuse = [&](absl::string_view why) {
    return Refuse(reason::kVariableNotAllowed, "profile ", Quoted(profile.name), " does not take ",
                  Quoted(BlankTokens(name)), " from its caller", why);
  };
  if (name == kAgentVariable) return refuse(": it comes from the profile's ssh_agent alone");
  if (BelongsToProfile(profile, name)) {
    return refuse(": env.allow or secrets makes it the profile's own; leave it out of the request");
  }
  if (!MatchesOutside(profile, profile.env.from_caller, name)) {
    return refuse("; leave it out, or add it to env.from_caller");
  }
  return absl::OkStatus();
}

std::string ManagedNames(const Profile& profile) {
  const Env& env = profile.env;
  std::set<std::string> names = {"SPAWND_MANAGED", "SPAWND_PROFILE"};
  if (!profile.may_spawn.empty()) names.insert("SPAWND_SOCKET");
  if (profile.ssh_agent.mode != SshAgent::Mode::kOff) names.emplace(kAgentVariable);
  const Strings network = NetworkNames(profile);
  for (const Strings* list : {&network, &env.allow, &env.inherit, &env.from_caller, &env.unset}) {
    names.insert(list->begin(), list->end());
  }
  for (const auto& [name, value] : env.set) names.insert(name);
  for (const auto& [name, source] : profile.secrets) {
    for (const std::string& variable : source.Variables(name)) names.insert(variable);
  }
  return absl::StrJoin(names, " ");
}

std::set<std::string> ExactNames(const std::string& managed, const Variables& variables) {
  std::set<std::string> names = absl::StrSplit(managed, ' ');
  Strings patterns(names.begin(), names.end());
  std::erase_if(patterns, [](const std::string& word) { return !absl::StrContains(word, '*'); });
  for (const std::string& pattern : patterns) names.erase(pattern);
  for (const auto& [name, value] : variables) {
    if (AnyGlobMatches(patterns, name)) names.insert(name);
  }
  return names;
}

Secret Environment::ToBlock() const {
  Secret block;
  for (const auto& [name, value] : variables) {
    block.Append(name);
    block.Append('=');
    block.Append(value.Reveal());
    block.Append('\0');
  }
  return block;
}

absl::StatusOr<Environment> BuildEnvironment(const Profile& profile,
                                             const std::map<std::string, std::string>& base,
                                             const EnvironmentSources& sources) {
  Builder builder(profile);
  RETURN_IF_ERROR(builder.AddLiterals(base));
  if (sources.broker != nullptr) RETURN_IF_ERROR(builder.AddInherited(*sources.broker));
  if (sources.offered != nullptr) RETURN_IF_ERROR(builder.AddOffered(*sources.offered));
  RETURN_IF_ERROR(builder.AddFiles(sources.files));
  RETURN_IF_ERROR(builder.AddSecrets(sources.secrets, sources.offered));
  RETURN_IF_ERROR(builder.AddLiterals(profile.env.set));
  if (base.contains("PATH")) RETURN_IF_ERROR(builder.RestoreSearchPath(base.at("PATH")));
  return std::move(builder).Finish();
}

}  // namespace spawnd::policy
