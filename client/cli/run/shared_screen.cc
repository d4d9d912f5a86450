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
// A prompt or a progress bar may never end its line.
constexpr std::chrono::seconds kLinePatience(2);

bool AreOneFile(int one, int other) {
  struct stat a, b;
  return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

}  // namespace

SharedScreen::SharedScreen() : output_is_error_(AreOneFile(STDOUT_FILENO, STDERR_FILENO)) {}

SharedScreen::~SharedScreen() {
  Finish(false);
  if (timer_.joinable()) timer_.join();
}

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

bool SharedScreen::Write(int fd, absl::string_view output) {
  const bool shared = fd == STDERR_FILENO || (fd == STDOUT_FILENO && output_is_error_);
  if (!shared || output.empty()) return WriteFully(fd, output);
  const std::lock_guard lock(mutex_);
  if (const size_t end = waiting_.empty() ? output.npos : output.find('\n'); end != output.npos) {
    if (!WriteFully(fd, output.substr(0, end + 1))) return false;
    output.remove_prefix(end + 1);
    in_line_ = false;
    PrintWaiting();
  }
  in_line_ = !output.empty() && output.back() != '\n';
  return WriteFully(fd, output);
}

void SharedScreen::Tell(const Denied& denied) {
  if (denied.quiet) return;
  std::string text = absl::StrCat(denied.capability, ": ", denied.message);
  const std::lock_guard lock(mutex_);
  if (told_.contains(text) || Hold(text, false)) return;
  if (told_.size() == kMostRemembered) told_.clear();
  told_.insert(text);
  Say(std::move(text), false);
}

void SharedScreen::Tell(const Notice& notice) {
  const std::lock_guard lock(mutex_);
  if (!Hold(notice.message, true)) Say(notice.message, true);
}

void SharedScreen::Tell(const Dropped& dropped) {
  std::string text = absl::StrCat(
      dropped.bytes, " bytes of output were dropped here. The broker keeps only the last 4 MiB.");
  const std::lock_guard lock(mutex_);
  if (Hold(text, false)) return;
  // It marks a place, so it cannot wait.
  waiting_.push_back({std::move(text), false, 1});
  PrintWaiting();
}

void SharedScreen::Say(std::string text, bool is_notice) {
  waiting_.push_back({std::move(text), is_notice, 1});
  if (!in_line_ || finished_ || waiting_.size() > kMostRemembered) return PrintWaiting();
  if (!timer_.joinable()) timer_ = std::thread(&SharedScreen::LimitWaiting, this);
  changed_.notify_one();
}

void SharedScreen::PrintWaiting() {
  for (const Held& message : std::exchange(waiting_, {})) {
    if (Hold(message.text, message.is_notice)) continue;
    if (std::exchange(in_line_, false)) EndErrorLine();
    (message.is_notice ? PrintNotice : Complain)(message.text);
  }
  changed_.notify_one();
}

void SharedScreen::LimitWaiting() {
  for (std::unique_lock lock(mutex_); !finished_;) {
    if (waiting_.empty()) {
      changed_.wait(lock);
    } else if (!changed_.wait_for(lock, kLinePatience, [this] { return waiting_.empty(); })) {
      PrintWaiting();
    }
  }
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
  finished_ = true;
  PrintWaiting();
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
  more_denials_ = more_notices_ = 0;
  follows_ = holds_ = false;
}

}  // namespace spawnd::cli
