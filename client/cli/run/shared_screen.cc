#include "client/cli/run/shared_screen.h"

#include <sys/stat.h>
#include <unistd.h>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

constexpr size_t kMostRemembered = 1024;
// Of denials, and of notices, so that a flood of one kind hides none of the other.
constexpr int kMostHeld = 20;

}  // namespace

void SharedScreen::FollowTerminal(std::function<bool()> is_raw, bool through_pipe) {
  const std::lock_guard lock(mutex_);
  struct stat output;
  piped_ = through_pipe && fstat(STDOUT_FILENO, &output) == 0 && S_ISFIFO(output.st_mode) &&
           isatty(STDERR_FILENO) == 1;
  follows_ = piped_ || isatty(STDOUT_FILENO) == 1;
  holds_ = follows_ && isatty(STDERR_FILENO) == 1;
  is_raw_ = std::move(is_raw);
}

void SharedScreen::Observe(absl::string_view output) {
  const std::lock_guard lock(mutex_);
  if (follows_) state_.Feed(output);
}

void SharedScreen::Tell(const Denied& denied) {
  const std::string text = absl::StrCat(denied.capability, ": ", denied.message);
  const std::lock_guard lock(mutex_);
  if (told_.contains(text) || Hold(text, false)) return;
  if (told_.size() == kMostRemembered) told_.clear();
  told_.insert(text);
  Complain(text);
}

void SharedScreen::Tell(const Notice& notice) {
  const std::lock_guard lock(mutex_);
  if (!Hold(notice.message, true)) PrintNotice(notice.message);
}

void SharedScreen::Tell(const Dropped& dropped) {
  const std::string text = absl::StrCat(
      dropped.bytes, " bytes of output were dropped here. The broker keeps only the last 4 MiB.");
  const std::lock_guard lock(mutex_);
  if (!Hold(text, false)) Complain(text);
}

void SharedScreen::TellAny(const Attachment::Event& event) {
  if (const auto* denied = std::get_if<Denied>(&event)) Tell(*denied);
  if (const auto* notice = std::get_if<Notice>(&event)) Tell(*notice);
  if (const auto* dropped = std::get_if<Dropped>(&event)) Tell(*dropped);
}

bool SharedScreen::Hold(const std::string& text, bool is_notice) {
  if (!holds_ || !(state_.full_screen() || (is_raw_ && is_raw_()))) return false;
  const auto same = absl::c_find_if(held_, [&](const Held& held) { return held.text == text; });
  const auto of_kind = [is_notice](const Held& held) { return held.is_notice == is_notice; };
  if (same != held_.end()) {
    ++same->count;
  } else if (absl::c_count_if(held_, of_kind) < kMostHeld) {
    held_.push_back({text, is_notice, 1});
  } else {
    ++(is_notice ? more_notices_ : more_denials_);
  }
  return true;
}

void SharedScreen::Finish(bool restore) {
  const std::lock_guard lock(mutex_);
  if (follows_ && (restore || !held_.empty())) {
    // Behind what is still in the pipe, and also past a reader that has left or will pass on no
    // more.
    const std::string reset = state_.Restore();
    WriteFully(STDOUT_FILENO, reset);
    if (piped_) WriteFully(STDERR_FILENO, reset);
  }
  if (!held_.empty()) Complain("while the command had the screen:");
  for (const Held& held : held_) {
    const std::string times = held.count > 1 ? absl::StrCat(" (", held.count, " times)") : "";
    (held.is_notice ? PrintNotice : Complain)(held.text + times);
  }
  if (more_denials_ > 0) {
    Complain(absl::StrCat("and ", more_denials_,
                          " more denials. See spawnctl audit query --event denied."));
  }
  if (more_notices_ > 0) {
    Complain(absl::StrCat("and ", more_notices_,
                          " more notices. See spawnctl guard list, and spawnctl audit tail."));
  }
  held_.clear();
  follows_ = holds_ = false;
}

}  // namespace spawnd::cli
