#include "client/cli/detached/sender.h"

#include <sys/eventfd.h>

#include <thread>

#include "base/status.h"

namespace spawnd::cli {

absl::Status Sender::Start(Attachment& attachment) {
  progress_.Reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  RETURN_IF_ERROR(Check(progress_.get(), "cannot relay the input"));
  std::thread([this, &attachment] { Loop(attachment); }).detach();
  return absl::OkStatus();
}

void Sender::Write(std::string input) {
  const size_t bytes = input.size();
  if (bytes == 0) return;
  Add({[input = std::move(input)](Attachment& to) { return to.Write(input); }, bytes});
}

void Sender::CloseInput() { Add({&Attachment::CloseInput}); }

void Sender::Resize(uint16_t rows, uint16_t columns) {
  Add({[rows, columns](Attachment& to) { return to.Resize(rows, columns); }});
}

void Sender::Leave() { Add({&Attachment::Leave}); }

size_t Sender::Backlog() {
  const std::lock_guard lock(mutex_);
  eventfd_t count = 0;
  eventfd_read(progress_.get(), &count);
  return backlog_;
}

void Sender::Add(Step step) {
  const std::lock_guard lock(mutex_);
  backlog_ += step.bytes;
  steps_.push_back(std::move(step));
  added_.notify_one();
}

void Sender::Loop(Attachment& attachment) {
  std::unique_lock lock(mutex_);
  while (true) {
    added_.wait(lock, [this] { return !steps_.empty(); });
    const Step step = std::move(steps_.front());
    steps_.pop_front();
    lock.unlock();
    // If the call has ended, its reader says why. The backlog stays, so little more is read.
    const bool sent = step.send(attachment).ok();
    lock.lock();
    if (sent) backlog_ -= step.bytes;
    eventfd_write(progress_.get(), 1);
  }
}

}  // namespace spawnd::cli
