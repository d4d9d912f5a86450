#include "helpers/git/config/settings.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace spawnd::git {

std::optional<std::string> Setting::subsection() const {
  const size_t first = key.find('.');
  const size_t last = key.rfind('.');
  if (first == last) return std::nullopt;
  return key.substr(first + 1, last - first - 1);
}

Config FromListing(absl::string_view listing) {
  Config config;
  for (const absl::string_view entry : absl::StrSplit(listing, '\0', absl::SkipEmpty())) {
    const size_t end = entry.find('\n');
    Setting setting = {std::string(entry.substr(0, end))};
    if (end != absl::string_view::npos) setting.value = std::string(entry.substr(end + 1));
    // Git lists a key that comes before any section, and never uses it.
    if (setting.key.find('.') != std::string::npos) config.push_back(std::move(setting));
  }
  return config;
}

std::string ToListing(const Config& config) {
  std::string listing;
  for (const Setting& setting : config) {
    absl::StrAppend(&listing, setting.key, setting.value ? "\n" : "", setting.text());
    listing += '\0';
  }
  return listing;
}

std::string ToFile(const Config& config) {
  const auto escaped = [](const std::string& text) {
    return absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}});
  };
  std::string file;
  std::string last;
  for (const Setting& setting : config) {
    const std::optional<std::string> subsection = setting.subsection();
    const std::string header = absl::StrCat(
        "[", setting.section(), subsection ? " \"" + escaped(*subsection) + "\"" : "", "]\n");
    if (header != last) file += header;
    last = header;
    const std::string text = setting.text();
    const bool quoted = text.find_first_of("#;\t\r\v\f") != std::string::npos ||
                        text.starts_with(' ') || text.ends_with(' ');
    const char* quote = quoted ? "\"" : "";
    absl::StrAppend(&file, "\t", setting.name(), setting.value ? " = " : "", quote, escaped(text),
                    quote, "\n");
  }
  return file;
}

std::map<std::string, Values> ByKey(const Config& config) {
  std::map<std::string, Values> values;
  for (const Setting& setting : config) values[setting.key].push_back(setting.value);
  return values;
}

std::string Shown(const std::string& key) {
  const Setting setting = {key};
  if (key.find_first_of("@:?") == std::string::npos) return Printable(key.substr(0, 120));
  return Printable(absl::StrCat(setting.section(), ".*.", setting.name()).substr(0, 120));
}

}  // namespace spawnd::git
