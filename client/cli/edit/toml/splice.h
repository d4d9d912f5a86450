#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cli/edit/toml/outline.h"

// Edits of a TOML text. Each only inserts, but for the one value that WithValue() replaces, and
// each is an error unless the parser then finds that change and no other.
namespace spawnd::cli {

// Bytes that are not UTF-8 stay, so such a text does not load.
std::string TomlString(absl::string_view text);

// The parts of a key as TOML writes it, such as env.set."a.b".
KeyPath PartsOfKey(const std::string& dotted);

bool Defines(const std::string& text, const KeyPath& path);

absl::StatusOr<std::string> WithValue(const std::string& text, const KeyPath& path,
                                      const std::string& value);

// With `items` at the end of the list at `path`, which is made if there is none.
absl::StatusOr<std::string> WithItems(const std::string& text, const KeyPath& path,
                                      const std::vector<std::string>& items);

// With `tables`, which are [sections] with keys that the text lacks.
absl::StatusOr<std::string> WithTables(const std::string& text, const std::string& tables);

}  // namespace spawnd::cli
