// No registry's host is written here: each comes from the tool that uses it.

#include "client/cli/allow/registries.h"

#include <filesystem>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/allow/registry_url.h"
#include "client/cli/edit/staged_file.h"
#include "client/cli/edit/toml/splice.h"
#include "client/cli/json.h"
#include "policy/model/parse/values/values.h"
#include "policy/model/routes.h"

namespace spawnd::cli {
namespace {

using policy::Strings;

constexpr size_t kMaxToolFileBytes = 4 << 20;

Strings Pieces(absl::string_view text, absl::string_view separators) {
  return absl::StrSplit(text, absl::ByAnyChar(separators), absl::SkipWhitespace());
}

// What stands between the first `before` and the next of `stops`, or "".
std::string Between(absl::string_view text, absl::string_view before, absl::string_view stops) {
  const size_t at = text.find(before);
  if (at == absl::string_view::npos) return "";
  text.remove_prefix(at + before.size());
  return std::string(text.substr(0, text.find_first_of(stops)));
}

// The lines NAME=VALUE, without blanks or quotes around either. The last one wins.
void AddAssignments(absl::string_view text, std::map<std::string, std::string>& values) {
  for (const std::string& line : Pieces(text, "\r\n")) {
    const std::pair<absl::string_view, absl::string_view> sides =
        absl::StrSplit(line, absl::MaxSplits('=', 1));
    absl::string_view value = absl::StripAsciiWhitespace(sides.second);
    if (value.size() > 1 && (value[0] == '"' || value[0] == '\'') && value.back() == value[0]) {
      value = value.substr(1, value.size() - 2);
    }
    values[std::string(absl::StripAsciiWhitespace(sides.first))] = std::string(value);
  }
}

std::string TextIn(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

class Inquiry {
 public:
  Inquiry(std::string preset, const UserTools& tools, std::string safe_directory)
      : preset_(std::move(preset)), tools_(tools), safe_directory_(std::move(safe_directory)) {}
  Inquiry(const Inquiry&) = delete;
  ~Inquiry() {
    std::error_code ignored;
    if (!scratch_.empty()) std::filesystem::remove_all(scratch_, ignored);
  }

  absl::Status Npm() {
    ASSIGN_OR_RETURN(const std::string listed, tools_.Ask({"npm", "config", "list", "--json"},
                                                          {"npm_config_update_notifier=false"}));
    const Json config = Json::parse(listed, nullptr, false);
    // npm does not list a URL that has a password in it.
    std::map<std::string, std::string> values;
    for (const char* key : {"globalconfig", "userconfig"}) {
      RETURN_IF_ERROR(CheckIsUsers(TextIn(config, key)));
      AddAssignments(ReadFile(TextIn(config, key), kMaxToolFileBytes).value_or(""), values);
    }
    for (const char* name : {"NPM_CONFIG_REGISTRY", "npm_config_registry"}) {
      if (!VariableOf(name).empty()) values["registry"] = VariableOf(name);
    }
    const bool is_usual = values.emplace("registry", "").second;
    Begin(".npmrc");
    for (const auto& [key, written] : values) {
      absl::string_view scope = key;
      const bool scoped = absl::ConsumePrefix(&scope, "@") &&
                          absl::ConsumeSuffix(&scope, ":registry") && policy::IsWord(scope, "._-");
      if (key != "registry" && !scoped) continue;
      const std::string told = TextIn(config, key.c_str());
      const std::string url = Take(told.empty() ? written : told);
      if (!url.empty() && (scoped || !is_usual)) Line(key, "=", url);
    }
    return absl::OkStatus();
  }

  absl::Status Pip() {
    const std::string pip =
        tools_.Find("pip").empty() && !tools_.Find("pip3").empty() ? "pip3" : "pip";
    ASSIGN_OR_RETURN(const std::string listed, tools_.Ask({pip, "config", "list"}));
    ASSIGN_OR_RETURN(const std::string help,
                     tools_.Ask({pip, "install", "--isolated", "--help"},
                                {"COLUMNS=1000", "PIP_CONFIG_FILE=/dev/null"}));
    const std::string usual = Between(Between(help, "--index-url <url>", "\n"), "(default ", ")");
    std::map<std::string, std::string> values;
    AddAssignments(listed, values);
    const auto setting = [&values](const char* key) {
      std::string value;
      for (const char* section : {"global.", "install.", ":env:."}) {
        if (const auto found = values.find(absl::StrCat(section, key)); found != values.end()) {
          value = found->second;
        }
      }
      return Strings(
          absl::StrSplit(absl::StrJoin(absl::StrSplit(value, "\\n"), " "), ' ', absl::SkipEmpty()));
    };
    for (const std::string& path :
         {DirectoryOf("XDG_CONFIG_HOME", ".config") + "/pip/pip.conf",
          HomeDirectory() + "/.pip/pip.conf", VariableOf("PIP_CONFIG_FILE")})
      RETURN_IF_ERROR(CheckIsUsers(path));
    Begin(".config/pip/pip.conf", "[global]\n");
    if (setting("index-url").empty()) Take(usual);
    for (const char* key : {"index-url", "extra-index-url"}) {
      Strings urls;
      for (const std::string& url : setting(key)) urls.push_back(Take(url));
      std::erase(urls, "");
      if (!urls.empty()) Line(key, " = ", absl::StrJoin(urls, " "));
    }
    Strings trusted = setting("trusted-host");
    std::erase_if(trusted, [](const std::string& host) { return !policy::ParseHostRule(host); });
    if (found_.settings.needed && !trusted.empty()) {
      Line("trusted-host = ", absl::StrJoin(trusted, " "));
    }
    const std::optional<RegistryUrl> index = ParseRegistryUrl(usual);
    if (!index || !absl::c_linear_search(found_.hosts, index->host)) return absl::OkStatus();
    // The usual index keeps its files at a second host, which no command of pip's prints.
    ASSIGN_OR_RETURN(const std::string version, tools_.Ask({pip, "--version"}));
    const std::string package(absl::StripSuffix(Between(version, " from ", "("), " "));
    const std::string source =
        ReadFile(package + "/_internal/models/index.py", kMaxToolFileBytes).value_or("");
    TakeDownloads("https://" + Between(source, "file_storage_domain=\"", "\""));
    return absl::OkStatus();
  }

  absl::Status Cargo() {
    const std::string home = DirectoryOf("CARGO_HOME", ".cargo");
    const std::string path = home + (IsPresent(home + "/config") ? "/config" : "/config.toml");
    RETURN_IF_ERROR(CheckIsUsers(path));
    std::vector<policy::Problem> problems;
    const auto document =
        policy::Document::Parse(path, ReadFile(path, kMaxToolFileBytes).value_or(""), problems);
    if (document == nullptr) return absl::FailedPreconditionError(problems[0].ToString());
    const auto setting = [&document](const char* table, const std::string& name, const char* key) {
      std::optional<policy::Value> value = document->Root().Find(table);
      if (value) value = value->Find(name);
      if (value) value = value->Find(key);
      return value ? value->String().value_or("") : "";
    };
    Begin(".cargo/config.toml");
    constexpr char kUsualSource[] = "crates-io";
    std::string source = kUsualSource;
    for (int i = 0; i < 8 && !setting("source", source, "replace-with").empty(); ++i) {
      source = setting("source", source, "replace-with");
    }
    if (source != kUsualSource) {
      const std::string written = setting("source", source, "registry");
      const std::string url =
          Take(written.empty() ? setting("registries", source, "index") : written);
      if (!url.empty()) {
        Line("source.", kUsualSource, ".replace-with = \"spawnd-mirror\"");
        Line("source.spawnd-mirror.registry = ", TomlString(url));
      }
    }
    if (const std::optional<policy::Value> others = document->Root().Find("registries")) {
      for (const policy::Value& other : others->Entries()) {
        const std::string index = setting("registries", other.key(), "index");
        const std::string url = index.empty() ? "" : Take(index);
        if (!url.empty())
          Line("registries.", TomlString(other.key()), ".index = ", TomlString(url));
      }
    }
    return TryCargo(path, source == kUsualSource);
  }

  absl::Status Go() {
    RETURN_IF_ERROR(
        CheckIsUsers(DirectoryOf("GOENV", DirectoryOf("XDG_CONFIG_HOME", ".config") + "/go/env")));
    const Strings keys = {"GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB"};
    Strings argv = {"go", "env", "-json"};
    Strings unset = {"GOTOOLCHAIN=local", "GOENV=off"};
    for (const std::string& key : keys) {
      argv.push_back(key);
      unset.push_back(key + "=");
    }
    ASSIGN_OR_RETURN(const std::string users, tools_.Ask(argv, {unset[0]}));
    ASSIGN_OR_RETURN(const std::string usual, tools_.Ask(argv, unset));
    const Json config = Json::parse(users, nullptr, false);
    Begin(".config/go/env");
    Strings proxies;
    for (const std::string& entry : Pieces(TextIn(config, "GOPROXY"), ",|")) {
      const bool is_word = entry == "direct" || entry == "off";
      proxies.push_back(
          is_word ? entry : Take(absl::StrContains(entry, "://") ? entry : "https://" + entry));
    }
    std::erase(proxies, "");
    if (!proxies.empty()) Line("GOPROXY=", absl::StrJoin(proxies, ","));
    // "off", or a name with perhaps a key and then a URL.
    Strings checksums = Pieces(TextIn(config, "GOSUMDB"), " ");
    if (checksums.size() > 1) {
      checksums = {checksums[0], Take(checksums[1])};
    } else if (!checksums.empty() && checksums[0] != "off") {
      Take("https://" + checksums[0].substr(0, checksums[0].find('+')));
    }
    if (!checksums.empty() && policy::IsWord(checksums[0], ".+/=_-")) {
      Line("GOSUMDB=", absl::StrJoin(checksums, " "));
    }
    // Without these, a worker would tell the proxy the names of private modules.
    for (size_t i = 2; i < keys.size(); ++i) {
      const std::string patterns = TextIn(config, keys[i].c_str());
      if (policy::IsWord(patterns, ".,/*?[]~_-")) Line(keys[i], "=", patterns);
    }
    found_.settings.needed = users != usual;
    return absl::OkStatus();
  }

  // Maven lists an empty project's repositories, after mirrors and active profiles. The project
  // names one of its own, which is gone from the list if a mirror stands for all.
  absl::Status Maven() {
    constexpr char kOwnId[] = "spawnd-probe";
    RETURN_IF_ERROR(CheckIsUsers(HomeDirectory() + "/.m2/settings.xml"));
    RETURN_IF_ERROR(MakeScratch(
        "pom.xml",
        absl::StrCat("<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId>"
                     "<artifactId>a</artifactId><version>1</version><packaging>pom</packaging>"
                     "<repositories><repository><id>",
                     kOwnId,
                     "</id><url>https://a.invalid/</url></repository></repositories></project>")));
    // Or it would look for one in the directories above.
    RETURN_IF_ERROR(MakeDirectories(scratch_ + "/.mvn", 0700));
    ASSIGN_OR_RETURN(const std::string log, tools_.Ask({"mvn", "-B", "-o", "-X", "-f",
                                                        scratch_ + "/pom.xml", "validate"}));
    const std::string list = Between(log, "Repositories (dependencies): [", "\r\n");
    std::string last_id;
    std::string last_url;
    bool mirrors_all = true;
    for (const absl::string_view entry : absl::StrSplit(list, "), ", absl::SkipEmpty())) {
      const std::string id(entry.substr(0, entry.find(" (")));
      mirrors_all &= id != kOwnId;
      if (id == kOwnId || absl::StrContains(entry, ", blocked")) continue;
      const std::string rest = Between(entry, " (", " ");
      last_id = id;
      last_url = Take(absl::StripSuffix(rest, ","));
    }
    // The usual repository comes last.
    const bool mirrored = last_id != "central" && !last_url.empty();
    found_.settings = {
        ".m2/settings.xml",
        absl::StrCat("<!-- ", kWrittenByAllow, " -->\n<settings>\n",
                     mirrored ? absl::StrCat("  <mirrors><mirror><id>mirror</id><mirrorOf>",
                                             mirrors_all ? "*" : "central", "</mirrorOf><url>",
                                             last_url, "</url></mirror></mirrors>\n")
                              : "",
                     "</settings>\n"),
        mirrored};
    return absl::OkStatus();
  }

  // A worker has the same /etc/apt.
  absl::Status Apt() {
    ASSIGN_OR_RETURN(
        const std::string listed,
        tools_.Ask({"apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"}));
    for (const std::string& uri : Pieces(listed, "\n")) {
      absl::string_view list = uri;
      if (!absl::ConsumePrefix(&list, "mirror+file:")) {
        Take(uri);
        continue;
      }
      const std::string path = NormalizePath(list);
      for (const std::string& line : Pieces(ReadFile(path, kMaxToolFileBytes).value_or(""), "\n")) {
        if (!line.starts_with('#')) Take(Pieces(line, " \t")[0]);
      }
    }
    return absl::OkStatus();
  }

  absl::Status GitHub() {
    const std::string own = VariableOf("GH_HOST");
    const Strings hosts = !own.empty() && own != "github.com"
                              ? Strings{own}
                              : Strings{"github.com",
                                        "api.github.com",
                                        "codeload.github.com",
                                        "raw.githubusercontent.com",
                                        "objects.githubusercontent.com",
                                        "release-assets.githubusercontent.com"};
    for (const std::string& host : hosts) Take("https://" + host);
    return absl::OkStatus();
  }

  absl::StatusOr<Registry> Result() {
    if (!found_.hosts.empty()) return std::move(found_);
    return absl::FailedPreconditionError(absl::StrCat(
        preset_,
        ": your settings name no registry with a plain http or https URL. Name its host."));
  }

 private:
  void Begin(const char* name, const char* text = "") {
    found_.settings = {name, absl::StrCat("# ", kWrittenByAllow, "\n", text)};
  }

  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&found_.settings.text, parts..., "\n");
    found_.settings.needed = true;
  }

  template <typename... Parts>
  void Note(const Parts&... parts) {
    std::string note = absl::StrCat(preset_, ": ", parts...);
    if (!absl::c_linear_search(found_.notes, note)) found_.notes.push_back(std::move(note));
  }

  // Adds the URL's host. Returns what a worker may be told of the URL, or "".
  std::string Take(absl::string_view text) {
    const std::optional<RegistryUrl> url = ParseRegistryUrl(text);
    if (!url) {
      Note("one of your registries has no plain http or https URL, and was left out.");
      return "";
    }
    if (!absl::c_linear_search(found_.hosts, url->host)) found_.hosts.push_back(url->host);
    if (url->clean.empty() && !found_.settings.name.empty()) {
      Note("the path of your URL at ", url->host.ToString(),
           " may hold a token, so workers are not told it. Give them settings of their own.");
    } else if (url->had_credential) {
      Note("the credential in your URL at ", url->host.ToString(),
           " was not copied. If workers need it, give the profile a secret for that host.");
    }
    return url->clean;
  }

  // A registry names this host itself, so it may name no address and no port.
  void TakeDownloads(absl::string_view text) {
    const std::optional<RegistryUrl> url = ParseRegistryUrl(text);
    if (url && absl::c_linear_search(found_.hosts, url->host)) return;
    if (url && url->host.port == 0 && !policy::IsAddress(url->host.host) &&
        absl::StrContains(url->host.host, '.')) {
      found_.hosts.push_back(url->host);
    } else {
      Note("if its downloads come from another host, `spawnctl denials` will show that.");
    }
  }

  absl::Status CheckIsUsers(const std::string& settings) const {
    if (!IsPresent(settings) || !tools_.WorkersCanWrite(RealPath(settings)))
      return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("workers can write ", settings,
                     ", so it cannot say what to allow. Give the hosts by name."));
  }

  // A directory with one file. The tools run what they find there.
  absl::Status MakeScratch(const char* name, const std::string& text) {
    std::string path = JoinPath(safe_directory_, ".spawnctl-XXXXXX");
    if (mkdtemp(path.data()) == nullptr) return ErrnoError("cannot create ", path);
    scratch_ = path;
    ASSIGN_OR_RETURN(StagedFile file, StagedFile::Creating(JoinPath(path, name), text, 0600));
    return file.Commit();
  }

  // Cargo prints neither its usual index nor where the index keeps its files. So it looks a crate
  // up, with an empty cache that then holds this index alone.
  absl::Status TryCargo(const std::string& config, bool is_usual) {
    RETURN_IF_ERROR(MakeScratch("Cargo.toml",
                                "[package]\nname = 'a'\nversion = '0.0.0'\n[lib]\npath = 'a.rs'\n"
                                "[dependencies]\nspawnd-probe = '0'\n[workspace]\n"));
    RETURN_IF_ERROR(Check(symlink(config.c_str(), (scratch_ + "/config.toml").c_str()),
                          "cannot write in ", scratch_));
    ASSIGN_OR_RETURN(
        const UserTools::Output output,
        tools_.Run({"cargo", "generate-lockfile", "--manifest-path", scratch_ + "/Cargo.toml"},
                   {.variables = {"CARGO_HOME=" + scratch_, "CARGO_NET_RETRY=0",
                                  "CARGO_TERM_COLOR=never", "RUSTUP_AUTO_INSTALL=0"},
                    .patience = absl::Seconds(20)}));
    std::error_code error;
    const std::filesystem::directory_iterator indexes(scratch_ + "/registry/index", error);
    // Its name is HOST-HASH. With no network there may be none, and then the error has the URL.
    const std::string cache = indexes == end(indexes) ? "" : indexes->path().string();
    const std::string name = Basename(cache);
    if (is_usual) {
      Take("https://" + (cache.empty() ? Between(output.err, "`https://", "/`")
                                       : name.substr(0, name.rfind('-'))));
    }
    const std::string told =
        cache.empty() ? "" : ReadFile(cache + "/config.json", kMaxToolFileBytes).value_or("");
    TakeDownloads(TextIn(Json::parse(told, nullptr, false), "dl"));
    return absl::OkStatus();
  }

  const std::string preset_;
  const UserTools& tools_;
  const std::string safe_directory_;
  Registry found_;
  std::string scratch_;
};

}  // namespace

absl::StatusOr<Registry> FindRegistry(const std::string& preset, const UserTools& tools,
                                      const std::string& safe_directory) {
  constexpr absl::Status (Inquiry::*kAsk[])() = {&Inquiry::Npm,   &Inquiry::Pip,   &Inquiry::Cargo,
                                                 &Inquiry::Go,    &Inquiry::Maven, &Inquiry::Apt,
                                                 &Inquiry::GitHub};
  static_assert(std::size(kAsk) == std::size(kPresets));
  const size_t index = absl::c_find(kPresets, preset) - std::begin(kPresets);
  if (index == std::size(kPresets)) {
    return absl::InvalidArgumentError(absl::StrCat("there is no ", Quoted(preset), ". Give one of ",
                                                   absl::StrJoin(kPresets, ", "), "."));
  }
  Inquiry inquiry(preset, tools, safe_directory);
  if (const absl::Status asked = (inquiry.*kAsk[index])(); !asked.ok()) {
    return absl::Status(asked.code(), absl::StrCat(preset, ": ", asked.message()));
  }
  return inquiry.Result();
}

}  // namespace spawnd::cli
