#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "helpers/proxy/text/message.h"

// Real values: into a request, and out of its reply.
namespace spawnd::proxy {

struct Swap {
  absl::string_view placeholder;
  absl::string_view value;
};

// What a worker must not see.
using Hidden = std::set<std::string>;

enum class Swapped { kNothing, kSome, kTooLarge };

// Swaps in the values of all fields but Host, and inside Basic credentials in Authorization, whose
// new encoding joins `hidden`. After kTooLarge the fields must not be sent.
Swapped SwapPlaceholders(const std::vector<Swap>& swaps, Fields& fields, Hidden& hidden);

// Whether that would swap `placeholder`.
bool Mentions(Fields fields, absl::string_view placeholder);

// Overwrites hidden values in a stream with as many asterisks, however the stream is cut up.
class Scrubber {
 public:
  Scrubber() = default;
  // `hidden` must outlive this.
  explicit Scrubber(const Hidden& hidden);

  bool idle() const { return searches_.empty(); }

  // Replaces `piece` with what may be passed on now. A word at its end is held back, or the end of
  // a line if a value is no word, unless this is the `last` piece, after which a new stream begins.
  // What is held never depends on whether it begins a value, or a worker could learn one by seeing
  // which of its guesses are.
  void Scrub(std::string& piece, bool last);
  bool holding() const { return !held_.empty(); }
  // Gives up what is held. If it began a value, the rest of that is still overwritten.
  std::string Release() { return std::exchange(held_, {}); }
  void Scrub(Fields& fields);

 private:
  // Knuth, Morris and Pratt's, so that no reply takes more than linear time.
  struct Search {
    absl::string_view value;
    std::vector<uint32_t> fallback;
    size_t matched = 0;

    void Step(char next);
  };

  std::vector<Search> searches_;
  bool all_words_ = true;
  std::string held_;
};

}  // namespace spawnd::proxy
