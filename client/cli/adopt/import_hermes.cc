// spawnctl import hermes: prints a policy for the profiles of a Hermes Agent installation.
#include <fcntl.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/adopt/hermes_profile.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "policy/model/parse/names.h"

namespace spawnd::cli {
namespace {

using Profiles = std::vector<ImportedProfile>;

// The risks that a Hermes installation has already. No other is accepted.
const char* ReasonToAccept(const std::string& id) {
  if (id == "secret-with-host-network") return "Hermes lets commands reach any host";
  if (id == "env-file-in-workspace") return "Hermes's working directory holds its .env";
  if (id == "writes-host-code") return "Hermes lets commands write there";
  if (id == "shared-remote-account") return "Hermes logs these profiles in to one account";
  if (id == "loose-secret-file") return "Hermes reads this .env although other users can too";
  return nullptr;
}

bool IsDirectory(const std::string& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error);
}

absl::StatusOr<std::string> FindInstallation(std::string path) {
  if (const char* variable = getenv("HERMES_HOME"); path.empty() && variable != nullptr) {
    path = variable;
  }
  ASSIGN_OR_RETURN(path, AbsolutePath(path.empty() ? HomeDirectory() + "/.hermes" : path));
  if (IsDirectory(path)) return RealPath(path);
  return absl::NotFoundError(path + " is not a directory. Name the one with Hermes's config.yaml.");
}

// A name for the profile in `directory` that is not in `taken`.
std::string NewName(const std::string& directory, std::set<std::string>& taken) {
  std::string stem = directory.substr(0, policy::kMaxProfileNameBytes - 16);
  for (char& c : stem) {
    if (!absl::ascii_isalnum(c) && c != '_') c = '-';
  }
  if (!policy::IsProfileName(stem)) stem.insert(0, "hermes");
  std::string name = stem;
  for (int i = 2; !taken.insert(name).second; ++i) name = absl::StrCat(stem, "-", i);
  return name;
}

absl::StatusOr<Profiles> ReadProfiles(const std::string& installation) {
  const std::string others = JoinPath(installation, "profiles");
  std::vector<std::string> names;
  if (IsDirectory(others)) {
    ASSIGN_OR_RETURN(const UniqueFd dir,
                     OpenNoLinks(AT_FDCWD, RealPath(others), O_RDONLY | O_DIRECTORY));
    ASSIGN_OR_RETURN(names, ListDirectory(dir.get()));
  }
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with('.') || !IsDirectory(JoinPath(others, name));
  });
  ASSIGN_OR_RETURN(HermesSettings settings, ReadHermesSettings(installation));
  if (!settings.has_config && settings.env_file.empty() && names.empty()) {
    return absl::NotFoundError(
        installation + " has no config.yaml, .env or profiles. Name Hermes's own directory.");
  }
  Profiles profiles = {{"default"}};
  TranslateHermesProfile(std::move(settings), profiles.back());
  std::set<std::string> taken(names.begin(), names.end());
  taken.insert("default");
  for (const std::string& name : names) {
    ImportedProfile& profile = profiles.emplace_back();
    const bool keeps_name = policy::IsProfileName(name) && name != "default";
    profile.name = keeps_name ? name : NewName(name, taken);
    if (!keeps_name) profile.notes.push_back("in Hermes its name is " + Quoted(name) + ".");
    ASSIGN_OR_RETURN(settings, ReadHermesSettings(JoinPath(others, name)));
    TranslateHermesProfile(std::move(settings), profile);
  }
  return profiles;
}

struct Rendering {
  struct Origin {
    ImportedProfile* profile = nullptr;
    std::string key;
  };

  void Add(const std::string& line, Origin origin) {
    absl::StrAppend(&text, line, "\n");
    origins.push_back(std::move(origin));
  }

  std::string text;
  std::vector<Origin> origins = std::vector<Origin>(1);  // By line number.
};

Rendering Render(Profiles& profiles) {
  Rendering out;
  out.Add("# Imported from Hermes Agent. Secrets stay in its .env files.", {});
  out.Add("version = 1", {});
  for (ImportedProfile& profile : profiles) {
    out.Add("", {});
    for (const std::string& note : profile.notes) {
      out.Add(absl::StrCat("# ", profile.name, ": ", Printable(note)), {});
    }
    if (profile.left_out) continue;
    const bool bare = profile.name.find('.') == std::string::npos;
    out.Add("[profiles." + (bare ? profile.name : TomlString(profile.name)) + "]", {&profile});
    for (const ImportedProfile::Line& line : profile.lines) {
      out.Add(line.key + " = " + line.value, {&profile, line.key});
    }
  }
  return out;
}

// Accepts the risk, or takes away the variable or the profile. Returns whether anything changed.
bool Answer(const Objection& objection, ImportedProfile& profile, const std::string& key) {
  if (profile.left_out) return false;
  const auto remove = [&](const std::string& name) {
    return std::erase_if(profile.lines, [&](const auto& line) { return line.key == name; }) > 0;
  };
  if (const char* reason = ReasonToAccept(objection.id)) {
    const bool known = remove("accept." + objection.id);
    profile.lines.push_back({"accept." + objection.id, TomlString(reason)});
    if (!known) profile.notes.push_back("accepted " + objection.id + ": " + objection.message);
    return !known;
  }
  if (key.starts_with("env.set.")) {
    profile.notes.push_back(key + " is left out: " + objection.message);
    return remove(key);
  }
  profile.LeaveOut(objection.message);
  return true;
}

// The text, once `policy check` passes it.
absl::StatusOr<std::string> Settle(const Arguments& arguments, Profiles& profiles) {
  while (true) {
    const Rendering draft = Render(profiles);
    ASSIGN_OR_RETURN(std::vector<Objection> objections, CheckDraft(arguments, draft.text));
    std::erase_if(objections, [](const Objection& objection) { return !objection.fails; });
    if (objections.empty()) return draft.text;
    bool changed = false;
    for (const Objection& objection : objections) {
      if (static_cast<size_t>(objection.line) >= draft.origins.size()) continue;
      const Rendering::Origin& origin = draft.origins[objection.line];
      if (origin.profile != nullptr) changed |= Answer(objection, *origin.profile, origin.key);
    }
    if (!changed) {
      return absl::InvalidArgumentError("these settings make no valid policy: " +
                                        objections[0].message);
    }
  }
}

absl::StatusOr<std::string> Import(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::string installation, FindInstallation(arguments.operand));
  ASSIGN_OR_RETURN(Profiles profiles, ReadProfiles(installation));
  ASSIGN_OR_RETURN(std::string text, Settle(arguments, profiles));
  for (const ImportedProfile& profile : profiles) {
    for (const std::string& note : profile.notes) Complain(profile.name + ": " + note);
  }
  return text;
}

}  // namespace

int ImportHermesCommand(const Arguments& arguments) {
  const absl::StatusOr<std::string> text = Import(arguments);
  return text.ok() ? Report(*text) : CouldNotRun(text.status());
}

}  // namespace spawnd::cli
