#include "audit/writer/record.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace spawnd::audit {
namespace {

// Copying and printing a value recurse.
bool IsShallow(const Value& value, int levels) {
  if (!value.is_structured()) return true;
  return levels > 0 && std::all_of(value.begin(), value.end(), [levels](const Value& inner) {
           return IsShallow(inner, levels - 1);
         });
}

}  // namespace

std::optional<Record> ParseRecord(absl::string_view line) {
  constexpr int kMaxDepth = 16;
  Value fields = Value::parse(line.begin(), line.end(), nullptr, /*allow_exceptions=*/false);
  if (!IsShallow(fields, kMaxDepth) || !Field(fields, "event").is_string()) return std::nullopt;
  const std::optional<absl::Time> time = TimeField(fields, "time");
  if (!time) return std::nullopt;
  return Record{std::move(fields), *time};
}

const Value& Field(const Value& object, const std::string& key) {
  static const Value kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string Text(const Value& value) {
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : Dump(value);
}

const Value::array_t& List(const Value& object, const std::string& key) {
  static const Value::array_t kNone;
  const Value& value = Field(object, key);
  return value.is_array() ? value.get_ref<const Value::array_t&>() : kNone;
}

std::optional<absl::Time> TimeField(const Value& object, const std::string& key) {
  absl::Time time;
  if (!absl::ParseTime(absl::RFC3339_full, Text(object, key), &time, nullptr)) return std::nullopt;
  return time;
}

std::string Dump(const Value& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, Value::error_handler_t::replace);
}

bool MayBe(absl::string_view line, absl::string_view event) {
  // The first: a caller's labels come later.
  constexpr absl::string_view kKey = R"("event":")";
  const size_t at = line.find(kKey);
  return at != line.npos &&
         line.substr(at + kKey.size(), event.size() + 1) == absl::StrCat(event, "\"");
}

std::vector<std::string> PolicyKey(const Value& fields) {
  const Value::array_t& files = List(fields, "files");
  return {Text(fields, "host"), Text(Field(fields, "caller"), "uid"),
          files.empty() ? "" : Text(files[0])};
}

}  // namespace spawnd::audit
