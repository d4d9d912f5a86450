#include "helpers/proxy/dial_turns.h"

namespace spawnd::proxy {
namespace {

// Fewer than the broker's own bound, which also serves local and published ports.
constexpr size_t kMaxDialling = 64;

}  // namespace

DialTurns::Turn::Turn(DialTurns& turns, std::string destination, Signal& changed)
    : turns_(turns), destination_(std::move(destination)), changed_(changed) {
  Destination& own = turns_.destinations_[destination_];
  own.waiting.push_back(this);
  turns_.Grant(own);
}

// NOLINTNEXTLINE(bugprone-exception-escape): cancelling a timer does not fail.
DialTurns::Turn::~Turn() {
  const auto own = turns_.destinations_.find(destination_);
  if (granted_) {
    --own->second.dialling;
    --turns_.dialling_;
  } else {
    own->second.waiting.remove(this);
  }
  // The others go first, and each in its turn.
  auto& all = turns_.destinations_;
  for (auto next = std::next(own); next != all.end(); ++next) turns_.Grant(next->second);
  for (auto next = all.begin(); next != std::next(own); ++next) turns_.Grant(next->second);
  if (own->second.dialling == 0 && own->second.waiting.empty()) all.erase(own);
}

// One destination gets about a third of what is free, so some is left after many have gone silent.
void DialTurns::Grant(Destination& destination) {
  while (!destination.waiting.empty() && 2 * destination.dialling < kMaxDialling - dialling_) {
    Turn& turn = *destination.waiting.front();
    destination.waiting.pop_front();
    ++destination.dialling;
    ++dialling_;
    turn.granted_ = true;
    turn.changed_.Notify();
  }
}

}  // namespace spawnd::proxy
