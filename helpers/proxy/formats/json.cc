#include "helpers/proxy/formats/json.h"

#include <set>
#include <vector>

namespace spawnd::proxy {
namespace {

// A pass of its own, because the parser's callbacks take quadratic time over a list of objects.
class ShapeChecker final : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }
  bool key(string_t& name) override { return keys_.back().insert(name).second; }
  bool parse_error(size_t, const std::string&, const Json::exception&) override { return false; }

 private:
  bool Open() {
    constexpr size_t kMaxDepth = 64;
    keys_.emplace_back();
    return keys_.size() <= kMaxDepth;
  }
  bool Close() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

}  // namespace

std::optional<Json> ParseJson(absl::string_view text) {
  // The parser would stop at a NUL, and a server might not.
  ShapeChecker checker;
  if (text.find('\0') != text.npos || !Json::sax_parse(text.begin(), text.end(), &checker))
    return std::nullopt;
  return Json::parse(text.begin(), text.end());
}

const Json& Member(const Json& object, const std::string& key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string TextOf(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace spawnd::proxy
