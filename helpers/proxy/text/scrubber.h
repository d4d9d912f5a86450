#pragma once

#include <array>
#include <bitset>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/strings/string_view.h"
#include "helpers/proxy/text/message.h"

// Takes real values out of what a server says.
namespace spawnd::proxy {

// Real values, made ready to be found whole, escaped, in base64 or in part.
//
// A part is found by an anchor: 16 of the value's letters and digits, starting at every 8th. All
// that lies where the rest of the value would is then overwritten, whether it matches or not. So a
// worker that has its guesses echoed learns nothing unless it guesses 8 characters at once.
class Needles {
 public:
  Needles();
  void Add(absl::string_view value);

 private:
  friend class Scrubber;

  // Counted in letters and digits.
  struct Anchor {
    std::string text;
    size_t before;
    size_t after;
    bool opening;  // The value's first 8. It counts only where the stream has paused.
  };
  void AddAnchor(Anchor anchor);

  std::vector<std::string> whole_;
  std::unordered_multimap<uint64_t, Anchor> anchors_;  // By their first 8 bytes.
  std::bitset<1 << 16> maybe_;
  std::array<bool, 256> in_word_ = {};
};

// Further texts, which are found only whole, since a worker had a say in them.
using Hidden = std::set<std::string>;

// Overwrites values in a stream with as many asterisks, however the stream is cut up.
class Scrubber {
 public:
  Scrubber() = default;
  // `needles` may be null.
  Scrubber(std::shared_ptr<const Needles> needles, const Hidden& hidden);

  bool idle() const { return whole_.empty(); }
  // Whether it has overwritten anything.
  bool found() const { return found_; }

  // Replaces `piece` with what may be passed on now. A word at its end is held back, unless this is
  // the `last` piece, after which a new stream begins. What is held never depends on whether it
  // begins a value, or a worker could learn one by seeing which of its guesses are.
  void Scrub(std::string& piece, bool last);
  bool holding() const { return held_ != 0; }
  // Gives up what is held. At most 7 characters of a value that it begins show, and the rest of
  // that is still overwritten when it comes.
  std::string Release();
  void Scrub(Fields& fields);

 private:
  std::string Masked(const std::string& text, bool paused);
  void MaskWord(absl::string_view word, bool paused, char* masked);
  bool InWord(char c) const { return in_word_[static_cast<unsigned char>(c)]; }

  std::shared_ptr<const Needles> needles_;
  std::vector<std::string> whole_;
  std::array<bool, 256> in_word_ = {};
  size_t reach_ = 0;  // The most bytes that one value can take.
  // The end of the stream's last word as it came, of which `held_` bytes are still to be passed on.
  std::string tail_;
  size_t held_ = 0;
  bool found_ = false;
};

}  // namespace spawnd::proxy
