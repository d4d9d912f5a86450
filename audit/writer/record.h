#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

// Records as they are read. A log may have been edited, so any field may be absent or of any type.
namespace spawnd::audit {

using Value = nlohmann::json;

struct Record {
  Value fields;
  absl::Time time;
};

// Unset unless `line` is a JSON object of modest depth, with a time and an event.
std::optional<Record> ParseRecord(absl::string_view line);

// Null if there is none.
const Value& Field(const Value& object, const std::string& key);

// A string as it is, "" for null, and anything else as JSON.
std::string Text(const Value& value);
inline std::string Text(const Value& object, const std::string& key) {
  return Text(Field(object, key));
}

// Empty unless it is an array.
const Value::array_t& List(const Value& object, const std::string& key);

std::optional<absl::Time> TimeField(const Value& object, const std::string& key);

// In ASCII, so that nothing in it can act on a terminal.
std::string Dump(const Value& value);

// Whether `line` may be a record of `event`. It is far quicker than parsing.
bool MayBe(absl::string_view line, absl::string_view event);

// Policy records with the same key are versions of one policy.
std::vector<std::string> PolicyKey(const Value& fields);

}  // namespace spawnd::audit
