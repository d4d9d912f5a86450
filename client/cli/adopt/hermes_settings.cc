#include "client/cli/adopt/hermes_settings.h"

#include <sys/stat.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <optional>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "client/cli/adopt/draft.h"
#include "policy/model/credentials.h"
#include "policy/model/env/dotenv.h"

namespace spawnd::cli {
namespace {

using Kind = HermesSetting::Kind;

constexpr size_t kMaxFileBytes = 1 << 20;
// A shorter value turns up in other text by chance.
constexpr size_t kMinSecretBytes = 6;
// Aliases can repeat a value without end, and merges can make a cycle.
constexpr size_t kMaxExpandedBytes = 4 << 20;
constexpr int kMaxMergeDepth = 16;
constexpr char kPrefix[] = "TERMINAL_";

absl::Status Bad(const std::string& where, absl::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(where, ": ", why));
}

absl::StatusOr<std::optional<Secret>> ReadIfPresent(const std::string& path) {
  if (struct stat status; lstat(path.c_str(), &status) != 0 && errno == ENOENT) return std::nullopt;
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenRegularFile(RealPath(path)));
  absl::StatusOr<Secret> content = ReadSecret(fd.get(), kMaxFileBytes);
  if (absl::IsOutOfRange(content.status())) return Bad(path, "it is over 1 MiB. Shorten it.");
  if (!content.ok()) return Bad(path, content.status().message());
  return *std::move(content);
}

// For counting documents. YAML::LoadAll never ends on some text.
class EventIgnorer : public YAML::EventHandler {
 public:
  using Mark = YAML::Mark;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;

  void OnAlias(const Mark&, Anchor) override {}
  void OnScalar(const Mark&, const std::string&, Anchor, const std::string&) override {}
  void OnDocumentStart(const Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const Mark&, Anchor) override {}
  void OnSequenceStart(const Mark&, const std::string&, Anchor, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const Mark&, const std::string&, Anchor, Style) override {}
  void OnMapEnd() override {}
};

absl::StatusOr<YAML::Node> ParseYaml(const std::string& path, absl::string_view content) {
  const std::string text(content);
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    EventIgnorer events;
    if (parser.HandleNextDocument(events) && parser.HandleNextDocument(events)) {
      return Bad(path, "this is not one YAML document. Remove what follows the first.");
    }
    return YAML::Load(text);
  } catch (const YAML::Exception& error) {
    // Its message can quote the file.
    return Bad(absl::StrCat(path, ":", error.mark.line + 1),
               absl::StrCat("this is not valid YAML, or is nested too deeply. ",
                            absl::StrContains(text, "\n\t") ? "Indent with spaces, not tabs."
                                                            : "Correct it."));
  }
}

class Reader {
 public:
  absl::StatusOr<HermesSettings> Read(const std::string& directory) && {
    RETURN_IF_ERROR(ReadEnvFile(JoinPath(directory, ".env")));
    RETURN_IF_ERROR(ReadConfig(JoinPath(directory, "config.yaml")));
    if (!Spend(0)) {
      return Bad(JoinPath(directory, "config.yaml"),
                 "its YAML aliases and merges come to over 4 MiB, or are over 16 deep. Write "
                 "the values out.");
    }
    settings_.directory = RealPath(directory);
    return std::move(settings_);
  }

 private:
  using Entries = std::map<std::string, YAML::Node>;

  absl::Status ReadEnvFile(const std::string& path) {
    ASSIGN_OR_RETURN(const std::optional<Secret> content, ReadIfPresent(path));
    if (!content) return absl::OkStatus();
    RETURN_IF_ERROR(dotenv_.Add(path, content->Reveal()));
    settings_.env_file = RealPath(path);
    for (const auto& [name, variable] : dotenv_.variables()) {
      if (name.starts_with(kPrefix)) continue;
      settings_.variables.insert(name);
      const absl::string_view value = variable.value.Reveal();
      if (value.size() >= kMinSecretBytes &&
          (policy::IsCredentialName(name) || policy::IsLiteralCredential(name, value))) {
        secrets_.push_back(value);
      }
    }
    for (const auto& [name, variable] : dotenv_.variables()) {
      if (!name.starts_with(kPrefix)) continue;
      RETURN_IF_ERROR(variable.fault);
      const absl::string_view value = variable.value.Reveal();
      if (value.empty()) continue;
      const std::string key = absl::AsciiStrToLower(absl::StripPrefix(name, kPrefix));
      // TERMINAL_ENV comes later than TERMINAL_BACKEND, and wins.
      HermesSetting& setting = settings_.terminal[key == "env" ? "backend" : key];
      if (value.front() != '[' && value.front() != '{') {
        setting = Text(value);
      } else if (const auto json = ParseYaml(path, value); json.ok()) {  // YAML includes JSON.
        setting = Convert(*json);
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadConfig(const std::string& path) {
    ASSIGN_OR_RETURN(const std::optional<Secret> content, ReadIfPresent(path));
    if (!content) return absl::OkStatus();
    settings_.has_config = true;
    ASSIGN_OR_RETURN(const YAML::Node root, ParseYaml(path, content->Reveal()));
    if (!root.IsMap() && !root.IsNull()) return Bad(path, "expected keys and values at the top.");
    const Entries top = EntriesOf(root);
    const YAML::Node terminal = At(top, "terminal");
    if (!terminal.IsMap() && !terminal.IsNull()) {
      return Bad(path, "expected keys and values under \"terminal\".");
    }
    std::map<std::string, HermesSetting> found;
    for (const auto& [key, value] : EntriesOf(terminal)) {
      if (!value.IsNull()) found[Text(key).text] = Convert(value);
    }
    // Later ones win. `env_type` is the older name of `backend`.
    const auto take_backend = [&](const HermesSetting& setting) {
      if (setting.text != "spawnd") settings_.earlier_backend = setting.text;
    };
    if (settings_.terminal.contains("backend")) take_backend(settings_.terminal["backend"]);
    if (auto old = found.extract("env_type")) {
      take_backend(old.mapped());
      found.try_emplace("backend", std::move(old.mapped()));
    }
    for (auto& [key, setting] : found) settings_.terminal[key] = std::move(setting);
    ReadOtherSections(top);
    return absl::OkStatus();
  }

  void ReadOtherSections(const Entries& top) {
    const auto is_on = [&](const Entries& section, bool by_default) {
      const YAML::Node flag = At(section, "enabled");
      return flag.IsNull() ? by_default : IsHermesTrue(Leaf(flag).text);
    };
    for (const auto& [name, node] : EntriesOf(At(top, "mcp_servers"))) {
      const Entries server = EntriesOf(node);
      if (server.contains("command") && is_on(server, true)) {
        settings_.mcp_programs.push_back(Text(name).text);
      }
    }
    for (const auto& [name, node] : EntriesOf(At(top, "secrets"))) {
      const Entries source = EntriesOf(node);
      if (!source.empty() && is_on(source, true)) {
        settings_.secret_sources.push_back(Text(name).text);
      }
    }
    const YAML::Node skills = At(EntriesOf(At(top, "skills")), "external_dirs");
    settings_.skill_directories = Convert(skills);
    if (skills.IsScalar()) settings_.skill_directories.items.push_back(Leaf(skills));
    settings_.has_stray_backend = top.contains("backend");
    settings_.has_egress_proxy = is_on(EntriesOf(At(top, "proxy")), false);
  }

  static YAML::Node At(const Entries& entries, const char* key) {
    const auto found = entries.find(key);
    return found == entries.end() ? YAML::Node(YAML::NodeType::Null) : found->second;
  }

  bool Spend(size_t bytes) {
    expanded_bytes_ += bytes;
    return expanded_bytes_ <= kMaxExpandedBytes;
  }

  // As Hermes's parser has them, which takes the last of two equal keys and merges "<<". yaml-cpp
  // does neither.
  Entries EntriesOf(const YAML::Node& map, int depth = 0) {
    Entries entries;
    if (!Spend(depth > kMaxMergeDepth ? kMaxExpandedBytes + 1 : 1) || !map.IsMap()) return entries;
    for (const auto& entry : map) {
      const std::string& key = entry.first.Scalar();
      if (!Spend(key.size() + 1)) break;
      if (key != "<<") {
        entries.erase(key);  // Assigning to a node would change the document.
        entries.emplace(key, entry.second);
      } else if (entry.second.IsSequence()) {
        for (const auto& item : entry.second) {
          if (!Spend(1)) break;
          entries.merge(EntriesOf(item, depth + 1));
        }
      } else {
        entries.merge(EntriesOf(entry.second, depth + 1));
      }
    }
    return entries;
  }

  HermesSetting Text(absl::string_view text) const {
    for (const absl::string_view secret : secrets_) {
      if (absl::StrContains(text, secret)) return {};
    }
    return {Kind::kText, std::string(text)};
  }

  HermesSetting Leaf(const YAML::Node& node) {
    return Spend(node.Scalar().size() + 1) && node.IsScalar() ? Text(node.Scalar())
                                                              : HermesSetting();
  }

  HermesSetting Convert(const YAML::Node& node) {
    if (!node.IsSequence() && !node.IsMap()) return Leaf(node);
    HermesSetting setting = {node.IsMap() ? Kind::kMap : Kind::kList};
    for (const auto& [key, value] : EntriesOf(node)) {
      setting.keys.push_back(Text(key).text);
      setting.items.push_back(Leaf(value));
    }
    if (node.IsMap()) return setting;
    for (const auto& item : node) {
      if (!Spend(1)) break;
      setting.items.push_back(Leaf(item));
    }
    return setting;
  }

  size_t expanded_bytes_ = 0;
  policy::Dotenv dotenv_;
  std::vector<absl::string_view> secrets_;  // In dotenv_.
  HermesSettings settings_;
};

}  // namespace

bool IsHermesTrue(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  return word == "true" || word == "1" || word == "yes" || word == "on";
}

absl::StatusOr<HermesSettings> ReadHermesSettings(const std::string& directory) {
  return Reader().Read(directory);
}

}  // namespace spawnd::cli
