#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

// Git's settings as text. Git itself reads its files: see run_git.h.
namespace spawnd::git {

struct Setting {
  std::string key;                   // As git prints it: only the subsection keeps its case.
  std::optional<std::string> value;  // A bare key has none, which is true.
  bool operator==(const Setting&) const = default;

  std::string section() const { return key.substr(0, key.find('.')); }
  std::string name() const { return key.substr(key.rfind('.') + 1); }
  std::optional<std::string> subsection() const;
  std::string text() const { return value.value_or(""); }
};

using Config = std::vector<Setting>;
using Values = std::vector<std::optional<std::string>>;

// To and from the output of `git config --list -z`.
Config FromListing(absl::string_view listing);
std::string ToListing(const Config& config);

// A file from which git reads exactly these.
std::string ToFile(const Config& config);

std::map<std::string, Values> ByKey(const Config& config);

// The key, for a message: a subsection that may hold a credential is left out.
std::string Shown(const std::string& key);

}  // namespace spawnd::git
