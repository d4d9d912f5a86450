// spawnctl import hermes: prints a policy for the profiles of a Hermes Agent installation.
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/adopt/hermes_directories.h"
#include "client/cli/adopt/hermes_profile.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "policy/model/parse/names.h"

namespace spawnd::cli {
namespace {

using Profiles = std::vector<ImportedProfile>;

// The risks that a Hermes installation has already.
const char* ReasonToAccept(const Objection& objection) {
  const std::string& id = objection.id;
  if (id == "secret-with-host-network" || id == "any-host") {
    return "Hermes lets commands reach any host";
  }
  if (id == "env-file-in-workspace") return "It is protected below, so no workspace can hold it";
  if (id == "writes-host-code" || id == "writes-shared-grant") {
    return "Hermes lets commands write there";
  }
  if (id == "shared-remote-account") return "Hermes logs these profiles in to one account";
  if (id == "loose-secret-file") return "Hermes reads this .env although other users can too";
  return objection.high && id != "literal-credential" ? "Hermes allows this" : nullptr;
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
  // Within `hermes -p NAME`, HERMES_HOME is that one profile's directory.
  const std::string above = Dirname(NormalizePath(path));
  if (IsDirectory(path) && Basename(above) == "profiles") {
    std::error_code error;
    for (const char* file : {"../config.yaml", "../.env"}) {
      if (std::filesystem::exists(NormalizePath(JoinPath(above, file)), error)) {
        return RealPath(Dirname(above));
      }
    }
  }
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
    // Hermes calls any directory that is not a profile's "custom", so the plugin refuses that name.
    profile.renamed = !policy::IsProfileName(name) || name == "default" || name == "custom";
    profile.name = profile.renamed ? NewName(name, taken) : name;
    if (profile.renamed) {
      profile.notes.push_back("in Hermes its name is " + Quoted(name) +
                              ". To use the plugin, give it the new one there.");
    }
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

std::string GrantList(const ImportedProfile& profile, bool writable) {
  std::vector<std::string> items;
  for (const ImportedProfile::Grant& grant : profile.grants) {
    if (grant.writable != writable) continue;
    const std::string from = TomlString(grant.from);
    items.push_back(grant.to.empty()
                        ? absl::StrCat("{ from = ", from, ", optional = true }")
                        : absl::StrCat("{ from = ", from, ", to = ", TomlString(grant.to), " }"));
  }
  return absl::StrJoin(items, ", ");
}

// A policy has no key that only protects a path, but it protects what a secret's command names.
void RenderProtection(const Profiles& profiles, const std::string& policy_path, Rendering& out) {
  std::set<std::string> taken;
  for (const ImportedProfile& profile : profiles) taken.insert(profile.name);
  out.Add("", {});
  out.Add("# This runs nothing. No workspace or grant may reach the paths that it names.", {});
  out.Add("[profiles." + NewName("hermes-files", taken) + "]", {});
  out.Add("commands = []", {});
  out.Add("secrets.HERMES_FILES.command = [", {});
  out.Add("  \"false\",", {});
  for (const std::string& path : HermesPathsToProtect(profiles, policy_path)) {
    out.Add("  " + TomlString(path) + ",", {});
  }
  out.Add("]", {});
}

// Until the `last` rendering, every risk is accepted, so that the others show.
Rendering Render(Profiles& profiles, const std::string& policy_path, bool last) {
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
    if (!profile.root.empty()) out.Add("workspace.roots = " + TomlList({profile.root}), {&profile});
    if (!profile.cwd.empty() && profile.Mounts(profile.cwd)) {
      out.Add("backend.cwd = " + TomlString(profile.cwd), {&profile});
    }
    for (const bool writable : {false, true}) {
      const std::string key = writable ? "filesystem.write" : "filesystem.read";
      const std::string list = GrantList(profile, writable);
      if (!list.empty()) out.Add(absl::StrCat(key, " = [", list, "]"), {&profile, key});
    }
    for (const ImportedProfile::Line& line : profile.lines) {
      const bool comment = line.commented && (last || !line.key.starts_with("accept."));
      out.Add(absl::StrCat(comment ? "# " : "", line.key, " = ", line.value), {&profile, line.key});
    }
  }
  RenderProtection(profiles, policy_path, out);
  return out;
}

// Takes away the grant whose path comes first in the objection, or else all under `key`.
bool DropGrants(const Objection& objection, ImportedProfile& profile, const std::string& key) {
  const auto place = [&](const ImportedProfile::Grant& grant) {
    const size_t from = objection.message.find(grant.from);
    return std::pair(from == std::string::npos && !grant.to.empty()
                         ? objection.message.find(" " + grant.to)
                         : from,
                     ~grant.from.size());
  };
  const auto named = absl::c_min_element(
      profile.grants, [&](const auto& a, const auto& b) { return place(a) < place(b); });
  if (named != profile.grants.end() && place(*named).first != std::string::npos) {
    profile.notes.push_back("a grant is left out: " + objection.message);
    profile.grants.erase(named);
    return true;
  }
  if (!key.starts_with("filesystem.")) return false;
  profile.notes.push_back(key + " is left out: " + objection.message);
  return std::erase_if(profile.grants, [&](const ImportedProfile::Grant& grant) {
           return grant.writable == (key == "filesystem.write");
         }) > 0;
}

// Accepts the risk, or takes away a variable, a grant or the profile. Returns whether anything
// changed.
bool Answer(const Objection& objection, ImportedProfile& profile, const std::string& key) {
  if (profile.left_out) return false;
  const auto remove = [&](const std::string& name) {
    return std::erase_if(profile.lines, [&](const auto& line) { return line.key == name; }) > 0;
  };
  if (const char* reason = ReasonToAccept(objection)) {
    const bool known = remove("accept." + objection.id);
    profile.lines.push_back({"accept." + objection.id, TomlString(reason), objection.high});
    if (known) return false;
    if (objection.id == "env-file-in-workspace") return true;  // It is no risk here.
    profile.notes.push_back(
        objection.high
            ? absl::StrCat("not accepted, ", objection.id, ": ", objection.message,
                           " `policy check` fails until you fix that or uncomment its accept line.")
            : absl::StrCat("accepted ", objection.id, ": ", objection.message,
                           objection.id == "loose-secret-file" ? " Run `chmod 600` on it." : ""));
    return true;
  }
  if (key.starts_with("env.set.")) {
    profile.notes.push_back(key + " is left out: " + objection.message);
    return remove(key);
  }
  if (!DropGrants(objection, profile, key)) profile.LeaveOut(objection.message);
  return true;
}

// The text, once `policy check` passes it but for the risks that are left to the person.
absl::StatusOr<std::string> Settle(const Arguments& arguments, const std::string& policy_path,
                                   Profiles& profiles) {
  while (true) {
    const Rendering draft = Render(profiles, policy_path, /*last=*/false);
    ASSIGN_OR_RETURN(std::vector<Objection> objections, CheckDraft(arguments, draft.text));
    std::erase_if(objections, [](const Objection& objection) { return !objection.fails; });
    if (objections.empty()) return Render(profiles, policy_path, /*last=*/true).text;
    // One answer a round for each, because it may settle that profile's other objections too.
    std::set<const ImportedProfile*> changed;
    for (const Objection& objection : objections) {
      if (static_cast<size_t>(objection.line) >= draft.origins.size()) continue;
      const auto& [profile, key] = draft.origins[objection.line];
      if (profile == nullptr || (changed.contains(profile) && !key.starts_with("env.set.")))
        continue;
      if (Answer(objection, *profile, key)) changed.insert(profile);
    }
    if (changed.empty()) {
      return absl::InvalidArgumentError("these settings make no valid policy: " +
                                        objections[0].message);
    }
  }
}

// Empty if no profile can use the plugin.
std::vector<std::string> StepsToTurnOn(const Profiles& profiles, const std::string& installation,
                                       const std::string& policy_path) {
  const std::string hermes = installation == RealPath(HomeDirectory() + "/.hermes")
                                 ? "hermes -p "
                                 : "HERMES_HOME=" + ShellWord(installation) + " hermes -p ";
  std::error_code error;
  const bool exists = std::filesystem::exists(policy_path, error);
  std::vector<std::string> steps = {
      absl::StrCat("To turn the plugin on, ",
                   exists ? "add these profiles to those in " : "save this policy as ", policy_path,
                   ". Then, in spawnd's source and with the pip of Hermes's Python:"),
      "  systemctl --user enable --now spawnd.socket"};
  if (exists) steps.emplace_back("  spawnctl reload");
  steps.emplace_back("  pip install ./client/python ./client/hermes");
  const size_t general = steps.size();
  for (const ImportedProfile& profile : profiles) {
    if (profile.left_out || profile.renamed) continue;
    steps.push_back(absl::StrCat("  ", hermes, profile.name, " plugins enable spawnd"));
    steps.push_back(
        absl::StrCat("  ", hermes, profile.name, " config set terminal.backend spawnd"));
  }
  if (steps.size() == general) steps.clear();
  return steps;
}

absl::StatusOr<std::string> Import(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::string installation, FindInstallation(arguments.operand));
  ASSIGN_OR_RETURN(Profiles profiles, ReadProfiles(installation));
  ASSIGN_OR_RETURN(const std::string policy_path, DraftPath(arguments));
  KeepOutOfHermesDirectories(profiles);
  ASSIGN_OR_RETURN(std::string text, Settle(arguments, policy_path, profiles));
  for (const ImportedProfile& profile : profiles) {
    for (const std::string& note : profile.notes) Complain(profile.name + ": " + note);
  }
  const std::vector<std::string> steps = StepsToTurnOn(profiles, installation, policy_path);
  if (!steps.empty()) text += "\n";
  for (const std::string& step : steps) {
    absl::StrAppend(&text, "# ", Printable(step), "\n");
    // With no prefix, so that it can be pasted.
    WriteFully(STDERR_FILENO, Printable(step) + "\n");
  }
  return text;
}

}  // namespace

int ImportHermesCommand(const Arguments& arguments) {
  const absl::StatusOr<std::string> text = Import(arguments);
  return text.ok() ? Report(*text) : CouldNotRun(text.status());
}

}  // namespace spawnd::cli
