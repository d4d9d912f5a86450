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

// An alias can make a cycle, and yaml-cpp does not merge "<<" as Hermes's parser does.
class AliasFinder : public YAML::EventHandler {
 public:
  using Mark = YAML::Mark;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;

  int line() const { return line_; }

  void OnAlias(const Mark& mark, Anchor) override { line_ = mark.line + 1; }
  void OnScalar(const Mark& mark, const std::string&, Anchor, const std::string& text) override {
    if (text == "<<") line_ = mark.line + 1;
  }
  void OnDocumentStart(const Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const Mark&, Anchor) override {}
  void OnSequenceStart(const Mark&, const std::string&, Anchor, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const Mark&, const std::string&, Anchor, Style) override {}
  void OnMapEnd() override {}

 private:
  int line_ = 0;
};

absl::StatusOr<YAML::Node> ParseYaml(const std::string& path, absl::string_view content) {
  const std::string text(content);
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    AliasFinder aliases;
    if (parser.HandleNextDocument(aliases) && parser.HandleNextDocument(aliases)) {
      return Bad(path, "this is not one YAML document. Remove what follows the first.");
    }
    if (aliases.line() == 0) return YAML::Load(text);
    return Bad(absl::StrCat(path, ":", aliases.line()),
               "YAML aliases and merges are not supported. Write the value out.");
  } catch (const YAML::Exception& error) {
    // Its message can quote the file.
    return Bad(absl::StrCat(path, ":", error.mark.line + 1),
               "this is not valid YAML, or is nested too deeply. Correct it.");
  }
}

class Reader {
 public:
  absl::StatusOr<HermesSettings> Read(const std::string& directory) && {
    RETURN_IF_ERROR(ReadEnvFile(JoinPath(directory, ".env")));
    RETURN_IF_ERROR(ReadConfig(JoinPath(directory, "config.yaml")));
    return std::move(settings_);
  }

 private:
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
    // Of two equal keys, Hermes takes the last.
    YAML::Node terminal(YAML::NodeType::Null);
    for (const auto& entry : root) {
      if (entry.first.Scalar() == "terminal") terminal.reset(entry.second);
    }
    if (!terminal.IsMap() && !terminal.IsNull()) {
      return Bad(path, "expected keys and values under \"terminal\".");
    }
    std::map<std::string, HermesSetting> found;
    for (const auto& entry : terminal) {
      if (!entry.second.IsNull()) found[Text(entry.first.Scalar()).text] = Convert(entry.second);
    }
    // The older name of `backend`.
    if (auto old = found.extract("env_type")) found.try_emplace("backend", std::move(old.mapped()));
    for (auto& [key, setting] : found) settings_.terminal[key] = std::move(setting);
    return absl::OkStatus();
  }

  HermesSetting Text(absl::string_view text) const {
    for (const absl::string_view secret : secrets_) {
      if (absl::StrContains(text, secret)) return {};
    }
    return {Kind::kText, std::string(text)};
  }

  HermesSetting Leaf(const YAML::Node& node) const {
    return node.IsScalar() ? Text(node.Scalar()) : HermesSetting();
  }

  HermesSetting Convert(const YAML::Node& node) const {
    if (!node.IsSequence() && !node.IsMap()) return Leaf(node);
    HermesSetting setting = {node.IsMap() ? Kind::kMap : Kind::kList};
    for (const auto& entry : node) {
      if (node.IsMap()) setting.keys.push_back(Leaf(entry.first).text);
      setting.items.push_back(node.IsMap() ? Leaf(entry.second) : Leaf(entry));
    }
    return setting;
  }

  policy::Dotenv dotenv_;
  std::vector<absl::string_view> secrets_;  // In dotenv_.
  HermesSettings settings_;
};

}  // namespace

absl::StatusOr<HermesSettings> ReadHermesSettings(const std::string& directory) {
  return Reader().Read(directory);
}

}  // namespace spawnd::cli
