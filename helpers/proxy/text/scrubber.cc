#include "helpers/proxy/text/scrubber.h"

#include <algorithm>
#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/placeholder.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kStride = 8;
constexpr size_t kAnchorSize = 16;
// Of one value. A quotation that is cut short begins at its start or ends at its end.
constexpr size_t kMostAnchors = 128;
constexpr size_t kLongestEscape = sizeof("\\u002f") - 1;
constexpr size_t kMostReach = 64 << 10;

uint64_t KeyAt(const char* text) {
  uint64_t key = 0;
  memcpy(&key, text, sizeof(key));
  return key;
}

size_t SlotOf(uint64_t key) { return (key * 0x9e3779b97f4a7c15) >> 48; }

// Reads up to `most` digits. It is -1 if there are fewer than `least`.
int TakeNumber(absl::string_view text, size_t& at, int base, size_t least, size_t most) {
  int number = 0;
  size_t end = at;
  for (; end < text.size() && end - at < most &&
         (base == 16 ? absl::ascii_isxdigit : absl::ascii_isdigit)(text[end]);
       ++end) {
    const char c = absl::ascii_tolower(text[end]);
    number = (number * base) + (c <= '9' ? c - '0' : c - 'a' + 10);
  }
  if (end - at < least) return -1;
  at = end;
  return number;
}

// The next character, with any escape of a URL's, JSON's or HTML's undone.
int TakeCharacter(absl::string_view text, size_t& at) {
  const auto take = [&](char wanted) {
    const bool there = at < text.size() && text[at] == wanted;
    if (there) ++at;
    return there;
  };
  int c = static_cast<unsigned char>(text[at++]);
  while (c == '%') c = TakeNumber(text, at, 16, 2, 2);
  size_t start = at;
  if (c == '\\' && take('u')) {
    c = TakeNumber(text, at, 16, 4, 4);
  } else if (c == '\\' && take('x')) {
    c = TakeNumber(text, at, 16, 2, 2);
  } else if (c == '&' && take('#')) {
    c = take('x') ? TakeNumber(text, at, 16, 1, 4) : TakeNumber(text, at, 10, 1, 4);
  } else if (c == '&') {
    while (at < text.size() && at - start < 6 && absl::ascii_islower(text[at])) ++at;
    c = take(';') ? ';' : -1;
  }
  if (c < 0) at = start;
  return c;
}

// The letters and digits of a text, which escaping leaves as they are, and where each lies.
struct Skeleton {
  explicit Skeleton(absl::string_view text) {
    for (size_t at = 0; at < text.size();) {
      const size_t from = at;
      const int c = TakeCharacter(text, at);
      if (c < 0 || c > 'z' || !absl::ascii_isalnum(static_cast<char>(c))) continue;
      letters += static_cast<char>(c);
      places.emplace_back(from, at);
    }
  }

  std::string letters;
  std::vector<std::pair<size_t, size_t>> places;
};

size_t InBase64(size_t bytes) { return ((bytes * 4) + 2) / 3; }

}  // namespace

Needles::Needles() {
  for (int c = 0; c < 128; ++c) {
    in_word_[c] = absl::ascii_isalnum(static_cast<char>(c)) ||
                  (c != 0 && strchr("+/=_-.~:|%*\\&#;", c) != nullptr);
  }
}

void Needles::AddAnchor(Anchor anchor) {
  if (anchor.text.size() < kStride) return;
  const uint64_t key = KeyAt(anchor.text.data());
  maybe_.set(SlotOf(key));
  anchors_.emplace(key, std::move(anchor));
}

void Needles::Add(absl::string_view value) {
  if (value.empty() || std::ranges::find(whole_, value) != whole_.end()) return;
  whole_.emplace_back(value);
  for (const unsigned char c : value) in_word_[c] = true;
  const Skeleton all(value);
  const size_t size = all.letters.size();
  // In EMAIL:TOKEN, the address is in many a reply.
  const absl::string_view user = value.substr(0, value.find(':'));
  const bool is_address = user.find('.', user.find('@')) != user.npos &&
                          absl::c_none_of(user.substr(user.find('@')), absl::ascii_isupper) &&
                          Skeleton(value.substr(user.size())).letters.size() >= kAnchorSize;
  const size_t shown = is_address ? user.size() : PublicPart({value.data(), value.size()}).size();
  const size_t first = Skeleton(value.substr(0, shown)).letters.size();
  const auto add = [&](size_t from, size_t count, bool opening) {
    AddAnchor({all.letters.substr(from, count), from, size - from - count, opening});
    if (opening) return;
    // The same bytes, at each of the three places that they can have in a longer text's base64.
    const size_t begin = all.places[from].first;
    const size_t end = all.places[from + count - 1].second;
    for (size_t shift = 0; shift < 3; ++shift) {
      const std::string encoded =
          absl::Base64Escape(std::string(shift, '\0').append(&value[begin], end - begin));
      const size_t skipped = InBase64(shift);
      const std::string sure = encoded.substr(skipped, ((shift + end - begin) * 4 / 3) - skipped);
      AddAnchor(
          {Skeleton(sure).letters, InBase64(begin) + 1, InBase64(value.size() - end) + 1, false});
    }
  };
  if (size < first + kStride) return;
  add(first, kStride, /*opening=*/true);
  for (size_t from = first; from + kAnchorSize < size && from < first + (kMostAnchors * kStride);
       from += kStride)
    add(from, kAnchorSize, /*opening=*/false);
  const size_t last = std::min(kAnchorSize, size - first);
  add(size - last, last, /*opening=*/false);
}

Scrubber::Scrubber(std::shared_ptr<const Needles> needles, const Hidden& hidden)
    : needles_(needles != nullptr ? std::move(needles) : std::make_shared<Needles>()),
      whole_(needles_->whole_),
      in_word_(needles_->in_word_) {
  for (const std::string& text : hidden) {
    if (!text.empty()) whole_.push_back(text);
    for (const unsigned char c : text) in_word_[c] = true;
  }
  for (const std::string& text : whole_) {
    reach_ = std::max({reach_, text.size(), std::min(kLongestEscape * text.size(), kMostReach)});
  }
}

void Scrubber::MaskWord(absl::string_view word, bool paused, char* masked) {
  const auto anchored = [this](absl::string_view letters, size_t at) {
    return needles_->maybe_[SlotOf(KeyAt(&letters[at]))];
  };
  // Nearly every word is done with here, at a few operations for each byte.
  if (word.find_first_of("%\\&") == word.npos) {
    uint64_t key = 0;
    bool any = false;
    for (const char c : word) {
      if (!absl::ascii_isalnum(c)) continue;
      char window[sizeof(key) + 1];
      memcpy(window, &key, sizeof(key));
      window[sizeof(key)] = c;
      key = KeyAt(window + 1);
      any = any || (needles_->maybe_[SlotOf(key)] && needles_->anchors_.contains(key));
    }
    if (!any) return;
  }
  const Skeleton skeleton(word);
  const absl::string_view letters = skeleton.letters;
  for (size_t at = 0; at + kStride <= letters.size(); ++at) {
    if (!anchored(letters, at)) continue;
    for (auto [it, end] = needles_->anchors_.equal_range(KeyAt(&letters[at])); it != end; ++it) {
      const Needles::Anchor& anchor = it->second;
      if ((anchor.opening && !paused) || letters.substr(at, anchor.text.size()) != anchor.text)
        continue;
      const size_t last = std::min(letters.size(), at + anchor.text.size() + anchor.after) - 1;
      std::fill(masked + skeleton.places[at - std::min(at, anchor.before)].first,
                masked + skeleton.places[last].second, '*');
      found_ = true;
    }
  }
}

std::string Scrubber::Masked(const std::string& text, bool paused) {
  std::string masked = text;
  // Each search reads the bytes as they came, so that values that overlap are all found.
  for (const std::string& value : whole_) {
    for (size_t at = 0; at + value.size() <= text.size(); ++at) {
      const void* hit = memmem(&text[at], text.size() - at, value.data(), value.size());
      if (hit == nullptr) break;
      at = static_cast<const char*>(hit) - text.data();
      std::fill_n(&masked[at], value.size(), '*');
      found_ = true;
    }
  }
  if (needles_->anchors_.empty()) return masked;
  // A word that can hold an anchor lies across one of every 8 bytes.
  for (size_t at = kStride - 1; at < text.size(); at += kStride) {
    if (!InWord(text[at])) continue;
    size_t from = at;
    while (from > 0 && InWord(text[from - 1])) --from;
    while (at < text.size() && InWord(text[at])) ++at;
    if (at - from >= kStride) MaskWord({&text[from], at - from}, paused, &masked[from]);
  }
  return masked;
}

void Scrubber::Scrub(std::string& piece, bool last) {
  if (idle()) return;
  const size_t from = tail_.size() - held_;
  const std::string text = tail_ + piece;
  size_t word = 0;
  while (!last && word < std::min(text.size(), 2 * reach_) && InWord(text.rbegin()[word])) ++word;
  held_ = std::min({word, reach_, text.size() - from});
  tail_ = text.substr(text.size() - word);
  piece = Masked(text, /*paused=*/false);
  piece.resize(text.size() - held_);
  piece.erase(0, from);
}

std::string Scrubber::Release() {
  if (held_ == 0) return "";
  return Masked(tail_, /*paused=*/true).substr(tail_.size() - std::exchange(held_, 0));
}

void Scrubber::Scrub(Fields& fields) {
  for (Field& field : fields) {
    Scrub(field.name, true);
    Scrub(field.value, true);
    // gRPC fails a call whose binary field is not base64, in which these are zeros.
    if (field.name.ends_with("-bin")) std::ranges::replace(field.value, '*', 'A');
  }
}

}  // namespace spawnd::proxy
