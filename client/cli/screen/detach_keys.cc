#include "client/cli/screen/detach_keys.h"

#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "client/cli/screen/escapes.h"

namespace spawnd::cli {
namespace {

constexpr size_t kLongestKey = 64;
constexpr size_t kMostHeldBytes = 1024;

enum class Key { kOther, kPrefix, kDetach, kNoKey };

Key Classify(absl::string_view key) {
  if (key.size() == 1) {
    return key[0] == kDetachPrefix ? Key::kPrefix : key[0] == 'd' ? Key::kDetach : Key::kOther;
  }
  if (key.size() < 4) return Key::kOther;
  const absl::string_view body = key.substr(2, key.size() - 3);
  std::vector<int> numbers = Parameters(body);
  numbers.resize(3);
  int code = numbers[0];
  if (key.back() == '~' && code == 27) {
    code = numbers[2];  // modifyOtherKeys: 27;MODIFIERS;CODE~
  } else if (key.back() != 'u') {
    return Key::kOther;  // Else kitty: CODE;MODIFIERS:EVENT u
  }
  // kitty can report releases, repeats and the modifier keys themselves.
  const std::vector<absl::string_view> fields = absl::StrSplit(body, ';');
  if (fields.size() > 1 && absl::EndsWith(fields[1], ":3")) return Key::kNoKey;
  if (code >= 57441 && code <= 57454) return Key::kNoKey;

  constexpr int kControl = 4;
  constexpr int kLocks = 64 | 128;
  const int modifiers = numbers[1] == 0 ? 0 : (numbers[1] - 1) & ~kLocks;
  if (code == ']' && modifiers == kControl) return Key::kPrefix;
  return code == 'd' && modifiers == 0 ? Key::kDetach : Key::kOther;
}

}  // namespace

std::string DetachKeys::Feed(absl::string_view typed) {
  std::string keys;
  for (const char byte : typed) {
    const bool continues = sequence_.size() == 1 ? byte == '[' : byte >= ' ' && byte <= '~';
    if (!continues || sequence_.size() == kLongestKey) keys += Flush();
    if (detached_) break;
    sequence_ += byte;
    if (sequence_[0] != '\x1b' || (sequence_.size() > 2 && byte >= '@')) keys += Flush();
  }
  return keys;
}

std::string DetachKeys::Flush() {
  return sequence_.empty() ? "" : Take(std::exchange(sequence_, ""));
}

std::string DetachKeys::Take(const std::string& key) {
  if (key == "\x1b[200~" || key == "\x1b[201~") pasting_ = key == "\x1b[200~";
  const Key kind = pasting_ ? Key::kOther : Classify(key);
  if (!after_prefix()) {
    if (kind != Key::kPrefix) return key;
    prefix_ = key;
    return "";
  }
  if (kind == Key::kNoKey && prefix_.size() < kMostHeldBytes) {
    prefix_ += key;
    return "";
  }
  std::string held = std::exchange(prefix_, "");
  detached_ = kind == Key::kDetach;
  if (detached_) return "";
  return kind == Key::kPrefix ? held : held + key;
}

}  // namespace spawnd::cli
