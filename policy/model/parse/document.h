#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "policy/model/parse/load.h"

namespace spawnd::policy {

class Value;

// One of toml++'s nodes, whose header only document.cc includes.
using TomlNode = const void*;

// As the first item of a list in a profile.
inline constexpr char kInherited[] = "...";

// One parsed policy file. Whatever is wrong with it or with its values goes to `problems`.
class Document {
 public:
  // Null if `text` is not TOML.
  static std::unique_ptr<Document> Parse(const std::string& path, const std::string& text,
                                         std::vector<Problem>& problems);

  Value Root();

  // Where its relative paths start. At first, its own directory.
  void set_directory(std::string directory) { directory_ = std::move(directory); }

  // `text`, which it was parsed from, with the values that Value::Blank() has replaced.
  std::string Blanked(const std::string& text) const;

 private:
  friend class Value;

  // One of toml++'s nodes, whose header only document.cc includes.
  using TomlNode = const void*;
  Document(std::string path, std::shared_ptr<const void> root, std::vector<Problem>& problems);

  std::string path_;
  std::string directory_;
  std::map<TomlNode, std::string> blanks_;
  std::shared_ptr<const void> root_;
  std::vector<Problem>& problems_;
};

// A value in a Document, which must outlive it. Asking for the wrong type reports a problem and
// gives nothing, so that reading can go on to find the other problems.
class Value {
 public:
  std::optional<std::string> String() const;  // Never holds a NUL.
  std::optional<bool> Bool() const;
  // Of a list. In a profile, a first "..." stands for the items that its parent has for that key.
  std::vector<Value> Items() const;
  std::vector<Value> Entries() const;  // Of a table.

  // This table as a profile's. `parent` is null, or the result for the profile that it extends.
  Value AsProfile(const Value* parent) const;

  // These report nothing.
  bool IsString() const;
  bool Is(absl::string_view text) const { return IsString() && Text() == text; }
  bool IsTable() const;
  bool IsList() const;
  bool IsEmptyList() const;
  std::optional<int64_t> Integer() const;
  std::optional<double> Number() const;  // An integer or a float.
  std::optional<Value> Find(absl::string_view key) const;

  // The number of values in this one and the bytes of their text, as a measure of memory.
  size_t Weight() const;

  // Reports "DOTTED.KEY: MESSAGE" at the value.
  std::nullopt_t Fail(absl::string_view message) const;
  // Reports the message alone at the key, for when the key may be unfit to print.
  std::nullopt_t FailKey(absl::string_view message) const;

  // Keeps this string out of copies of the policy. `shown` needs no escaping.
  void Blank(std::string shown) const { document_->blanks_[node_] = std::move(shown); }

  const std::string& directory() const { return document_->directory_; }
  const std::string& key() const { return key_; }
  const std::string& dotted_key() const { return dotted_key_; }
  const std::string& file() const { return document_->path_; }
  int line() const { return key_position_.first; }
  int value_line() const;

 private:
  friend class Document;
  Value(Document* document, TomlNode node) : document_(document), node_(node) {}
  std::string Text() const;  // Of a string.
  Value Child(absl::string_view key, std::pair<int, int> position, TomlNode node) const;

  Document* document_;
  TomlNode node_;
  std::string key_;
  std::string dotted_key_;
  std::pair<int, int> key_position_ = {1, 1};
  int depth_ = -1;      // Keys from a profile's table. -1 outside one, and for a list's item.
  bool whole_ = false;  // It is or lies in a table that replaces its parent's.
  std::shared_ptr<const Value> inherited_;  // The same key, of the nearest ancestor that has it.
};

}  // namespace spawnd::policy
