#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace spawnd::cli {

struct HermesSetting {
  // kUnusable is anything deeper than a list or map of text, and text that holds a secret of the
  // profile's .env. It has no content.
  enum class Kind { kUnusable, kText, kList, kMap };
  Kind kind = Kind::kUnusable;
  std::string text;
  std::vector<HermesSetting> items;
  std::vector<std::string> keys;  // For a map, one for each item.
};

struct HermesSettings {
  // By their keys under `terminal`, also those from TERMINAL_* variables.
  std::map<std::string, HermesSetting> terminal;
  std::string env_file;             // Empty if there is none.
  std::set<std::string> variables;  // The other names in it.
  bool has_config = false;
  std::string directory;
  std::string earlier_backend;  // What another source says, where `backend` is now "spawnd".
  // The rest is from outside `terminal`.
  std::vector<std::string> mcp_programs;    // The names of the servers that Hermes starts itself.
  std::vector<std::string> secret_sources;  // Those under `secrets` that are not turned off.
  HermesSetting skill_directories;          // skills.external_dirs.
  bool has_egress_proxy = false;
  bool has_stray_backend = false;  // As when the lines under `terminal` lose their indentation.
};

// As Hermes reads a flag.
bool IsHermesTrue(const std::string& text);

// Reads one profile's .env and config.yaml. An error quotes nothing from them.
absl::StatusOr<HermesSettings> ReadHermesSettings(const std::string& directory);

}  // namespace spawnd::cli
