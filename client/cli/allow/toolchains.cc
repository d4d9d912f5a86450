#include "client/cli/allow/toolchains.h"

#include <cstring>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/adopt/draft.h"
#include "policy/plan/paths/protected_paths.h"

namespace spawnd::cli {
namespace {

std::string DataDirectory(const char* variable, const char* below) {
  return DirectoryOf(variable, JoinPath(DirectoryOf("XDG_DATA_HOME", ".local/share"), below));
}

std::vector<std::string> LinesOf(absl::string_view text) {
  return absl::StrSplit(text, '\n', absl::SkipWhitespace());
}

// In the order of their version numbers.
std::vector<std::string> EntriesOf(const std::string& directory) {
  std::vector<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator next(directory, error); !error && next != end(next);
       next.increment(error)) {
    paths.push_back(next->path());
  }
  absl::c_sort(paths,
               [](const auto& a, const auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return paths;
}

// Whether a grant of `path` would hold far more than a toolchain.
bool IsTooWide(const std::string& path) {
  const std::string places[] = {HomeDirectory(), DirectoryOf("XDG_CONFIG_HOME", ".config"),
                                DirectoryOf("XDG_DATA_HOME", ".local/share"),
                                DirectoryOf("XDG_CACHE_HOME", ".cache"),
                                DirectoryOf("CARGO_HOME", ".cargo")};
  return absl::c_any_of(places, [real = RealPath(path)](const std::string& place) {
    return IsWithin(RealPath(place), real);
  });
}

class Survey {
 public:
  explicit Survey(const UserTools& tools) : tools_(tools) {}

  absl::Status Nvm() {
    std::string root = DirectoryOf("NVM_DIR", ".nvm");
    if (!IsPresent(root)) root = JoinPath(DirectoryOf("XDG_CONFIG_HOME", ".config"), "nvm");
    const std::vector<std::string> versions = EntriesOf(root + "/versions/node");
    if (versions.empty()) return Missing("a Node that nvm installed", "NVM_DIR");
    // The one in use, else the default, which may be an alias of an alias, else the newest.
    std::string chosen = versions.back();
    std::string wanted = "default";
    for (int i = 0; i < 8; ++i) {
      const absl::StatusOr<std::string> alias = ReadFile(JoinPath(root + "/alias", wanted), 256);
      if (alias.ok()) wanted = std::string(absl::StripAsciiWhitespace(*alias));
    }
    if (!wanted.starts_with('v')) wanted.insert(0, "v");
    for (const std::string& version : versions) {
      if ((Basename(version) + ".").starts_with(wanted + ".")) chosen = version;
    }
    for (const std::string& version : versions) {
      if (IsWithin(tools_.Find("node"), RealPath(version))) chosen = version;
      Hide(version + "/etc/npmrc");
    }
    Root(root, "NVM_DIR");
    Path(chosen + "/bin");
    return absl::OkStatus();
  }

  absl::Status Pyenv() {
    const std::string root = DirectoryOf("PYENV_ROOT", ".pyenv");
    if (!IsPresent(root + "/shims")) return Missing("pyenv's shims", "PYENV_ROOT");
    Root(root, "PYENV_ROOT");
    Path(root + "/shims");
    Path(root + "/bin");
    // A package manager keeps pyenv itself elsewhere, and the shims run it there.
    if (const std::string pyenv = tools_.Find("pyenv"); !pyenv.empty()) {
      Read(Dirname(Dirname(RealPath(pyenv))), /*if_narrow=*/true);
    }
    for (const std::string& version : EntriesOf(root + "/versions")) Hide(version + "/pip.conf");
    return absl::OkStatus();
  }

  absl::Status Uv() {
    RETURN_IF_ERROR(Program("uv"));
    // Its cache is on another mount than the project.
    found_.variables["UV_LINK_MODE"] = "copy";
    const std::string pythons = DataDirectory("UV_PYTHON_INSTALL_DIR", "uv/python");
    if (IsPresent(pythons)) Root(pythons, "UV_PYTHON_INSTALL_DIR");
    return absl::OkStatus();
  }

  // Not all of CARGO_HOME, which has the user's tokens. A worker has its own.
  absl::Status Rustup() {
    const std::string root = DirectoryOf("RUSTUP_HOME", ".rustup");
    if (!IsPresent(root + "/toolchains")) return Missing("rustup's toolchains", "RUSTUP_HOME");
    Root(root, "RUSTUP_HOME");
    const std::string proxies = DirectoryOf("CARGO_HOME", ".cargo") + "/bin";
    Path(proxies);
    return IsPresent(proxies + "/rustup") ? absl::OkStatus() : Program("rustup");
  }

  // Not its settings, which may set secrets. The user's default versions follow the shims in PATH,
  // which is where a shim looks if the project names no version.
  absl::Status Mise() {
    const std::string root = DataDirectory("MISE_DATA_DIR", "mise");
    if (!IsPresent(root + "/installs")) return Missing("what mise installed", "MISE_DATA_DIR");
    Root(root, "MISE_DATA_DIR");
    Path(root + "/shims");
    for (const std::string& tool : EntriesOf(root + "/installs")) {
      for (const std::string& version : EntriesOf(tool)) {
        if (RealPath(version) != JoinPath(RealPath(tool), Basename(version))) continue;
        for (const char* name : {"etc/npmrc", "pip.conf", ".condarc"})
          Hide(JoinPath(version, name));
      }
    }
    ASSIGN_OR_RETURN(const std::string defaults, tools_.Ask({"mise", "bin-paths"}));
    for (const std::string& directory : LinesOf(defaults)) {
      if (IsWithin(directory, root)) Path(directory);
    }
    // A project's settings can do nothing in a sandbox that its worker cannot.
    found_.variables["MISE_TRUSTED_CONFIG_PATHS"] = "/";
    return Program("mise");
  }

  // node_modules records the path of its store, and pnpm refuses any other.
  absl::Status Pnpm() {
    RETURN_IF_ERROR(Program("pnpm"));
    // It chooses by the disk that it runs on.
    ASSIGN_OR_RETURN(const UserTools::Output output,
                     tools_.Run({"pnpm", "store", "path"}, {.directory = HomeDirectory()}));
    const std::vector<std::string> lines = LinesOf(output.out);
    if (!output.succeeded || lines.empty() || !lines.back().starts_with('/')) {
      return absl::FailedPreconditionError("`pnpm store path` failed. Run it to see why.");
    }
    found_.store = Dirname(NormalizePath(lines.back()));
    // Since version 11 it reads the variable, and before that the file.
    found_.variables["pnpm_config_store_dir"] = found_.store;
    found_.settings = {".config/pnpm/rc",
                       absl::StrCat("# ", kWrittenByAllow, "\nstore-dir=", found_.store, "\n"),
                       true};
    const std::string corepack = DirectoryOf(
        "COREPACK_HOME", JoinPath(DirectoryOf("XDG_CACHE_HOME", ".cache"), "node/corepack"));
    if (absl::StrContains(RealPath(tools_.Find("pnpm")), "/corepack/") && IsPresent(corepack)) {
      Root(corepack, "COREPACK_HOME");
    }
    return absl::OkStatus();
  }

  absl::Status Go() {
    ASSIGN_OR_RETURN(const std::string told,
                     tools_.Ask({"go", "env", "GOROOT", "GOPATH", "GOBIN"}, {"GOTOOLCHAIN=local"}));
    std::vector<std::string> values = absl::StrSplit(told, '\n');
    values.resize(3);
    if (!IsPresent(values[0] + "/bin/go")) return Missing("Go's tree", "GOROOT");
    Read(values[0]);
    Path(values[0] + "/bin");
    // What `go install` has built.
    if (!values[1].empty() && values[2].empty()) {
      values[2] = values[1].substr(0, values[1].find(':')) + "/bin";
    }
    Path(values[2]);
    return absl::OkStatus();
  }

  // The active environment, else the base.
  absl::Status Conda() {
    std::vector<std::string> prefixes = {VariableOf("CONDA_PREFIX")};
    for (const std::string& program :
         {VariableOf("CONDA_EXE"), tools_.Find("conda"), tools_.Find("mamba")}) {
      if (!program.empty()) prefixes.push_back(Dirname(Dirname(RealPath(program))));
    }
    for (const std::string& prefix : prefixes) {
      if (!prefix.starts_with('/') || !IsPresent(prefix + "/conda-meta")) continue;
      Prefix(prefix);
      found_.variables["CONDA_PREFIX"] = prefix;
      Path(prefix + "/bin");
      return absl::OkStatus();
    }
    return absl::NotFoundError("no conda environment is active. Activate the one to grant.");
  }

  absl::StatusOr<Toolchain> Result() {
    for (const auto* grants : {&found_.path, &found_.read}) {
      const auto wide = absl::c_find_if(*grants, IsTooWide);
      if (wide == grants->end()) continue;
      return absl::FailedPreconditionError(absl::StrCat(
          "it would need ", *wide, ", which holds much else. Move it to a directory of its own."));
    }
    return std::move(found_);
  }

 private:
  static absl::Status Missing(const char* what, const char* variable) {
    return absl::NotFoundError(
        absl::StrCat("cannot find ", what, ". If it is installed, set ", variable, "."));
  }

  void Path(const std::string& directory) {
    const std::string real = RealPath(directory);
    if (directory.starts_with('/') && IsPresent(directory) && real != "/usr/local/bin" &&
        real != "/usr/bin" && real != "/bin") {
      found_.path.push_back(NormalizePath(directory));
    }
  }

  void Read(const std::string& path, bool if_narrow = false) {
    if (!policy::InBase(path) && !(if_narrow && IsTooWide(path))) {
      found_.read.push_back(NormalizePath(path));
    }
  }

  // The files that a login writes are hidden even before they exist.
  void Hide(const std::string& path) {
    const bool for_logins =
        path.ends_with("/etc/npmrc") || path.ends_with("/pip.conf") || path.ends_with("/.condarc");
    if ((for_logins || IsPresent(path)) && !policy::InBase(path)) found_.hide.push_back(path);
  }

  // A worker's home is elsewhere, so the tool must be told.
  void Root(const std::string& directory, const char* variable) {
    Read(directory);
    found_.variables[variable] = directory;
  }

  // Of an installation, or of a conda environment and those within it.
  void Prefix(const std::string& prefix) {
    Read(prefix);
    std::vector<std::string> all = EntriesOf(prefix + "/envs");
    all.push_back(prefix);
    for (const std::string& each : all) {
      for (const char* name : {".condarc", "condarc", "condarc.d", ".mambarc", "conda-meta/state",
                               "conda-meta/history", "pkgs/urls.txt", "etc/npmrc", "pip.conf",
                               "etc/conda/activate.d/env_vars.sh"}) {
        Hide(JoinPath(each, name));
      }
    }
  }

  // The program as PATH has it, with what it needs to run.
  absl::Status Program(const std::string& name) {
    const std::string found = tools_.Find(name);
    if (found.empty()) {
      return absl::NotFoundError(absl::StrCat(
          name, " is not in PATH, outside the directories that workers can write. Install it."));
    }
    Path(Dirname(found));
    // Its neighbours on PATH would hide the system's, and not start without their libraries.
    if (const std::string around = Dirname(Dirname(found));
        IsPresent(around + "/conda-meta") && !IsTooWide(around))
      Prefix(around);
    const std::string real = RealPath(found);
    const std::string prefix = Dirname(Dirname(real));
    constexpr absl::string_view kModules = "/node_modules/";
    if (const size_t modules = absl::string_view(real).rfind(kModules);
        modules != std::string::npos) {
      Read(real.substr(0, real.find('/', modules + kModules.size())));
      return name == "node" ? absl::OkStatus() : Program("node");
    }
    const bool has_libraries = IsPresent(prefix + "/conda-meta") ||
                               (name == "node" && IsPresent(prefix + "/lib/node_modules"));
    if (has_libraries && !IsTooWide(prefix)) {
      Prefix(prefix);
    } else if (real != found) {
      Read(real);
    }
    return absl::OkStatus();
  }

  const UserTools& tools_;
  Toolchain found_;
};

}  // namespace

absl::StatusOr<Toolchain> FindToolchain(const std::string& name, const UserTools& tools) {
  constexpr absl::Status (Survey::*kLook[])() = {&Survey::Nvm,    &Survey::Pyenv, &Survey::Uv,
                                                 &Survey::Rustup, &Survey::Mise,  &Survey::Pnpm,
                                                 &Survey::Go,     &Survey::Conda};
  static_assert(std::size(kLook) == std::size(kToolchains));
  Survey survey(tools);
  const absl::Status looked =
      (survey.*kLook[absl::c_find(kToolchains, name) - std::begin(kToolchains)])();
  absl::StatusOr<Toolchain> found = looked.ok() ? survey.Result() : looked;
  if (found.ok()) return found;
  return absl::Status(found.status().code(),
                      absl::StrCat("--tool ", name, ": ", found.status().message()));
}

}  // namespace spawnd::cli
