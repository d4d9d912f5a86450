#include "broker/sandboxes/container/engine.h"

#include <sys/mman.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/daemon/event.h"
#include "base/text.h"

namespace spawnd::broker {
namespace {

std::string Tail(int file) {
  std::string text(1024, '\0');
  const off_t from = std::max<off_t>(lseek(file, 0, SEEK_END) - std::ssize(text), 0);
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), from), 0));
  absl::StripAsciiWhitespace(&text);
  return text;
}

}  // namespace

absl::StatusOr<std::unique_ptr<EngineCall>> EngineCall::Start(const policy::TargetPlan& engine,
                                                              const policy::Strings& arguments) {
  auto call = std::make_unique<EngineCall>();
  // Files, which nobody has to drain. No worker can write to them.
  for (UniqueFd* file : {&call->output_, &call->errors_}) {
    *file = UniqueFd(memfd_create("engine", MFD_CLOEXEC));
    RETURN_IF_ERROR(Check(file->get(), "cannot make a file for the engine's output"));
  }
  ProcessOptions options = {.argv = {engine.program},
                            .fds = {-1, call->output_.get(), call->errors_.get()},
                            .inherit_environment = true,
                            .directory = "/"};
  options.argv.insert(options.argv.end(), arguments.begin(), arguments.end());
  ASSIGN_OR_RETURN(call->tether_, Tether::Start(std::move(options), engine.search_path));
  return call;
}

absl::Status EngineCall::Wait(absl::Duration patience) {
  pollfd ended[] = {{ended_fd(), POLLIN}};
  RETURN_IF_ERROR(PollUntil(ended, MonotonicNow() + patience));
  absl::Status outcome =
      ended[0].revents != 0
          ? tether_->Outcome()
          : absl::DeadlineExceededError("did not answer in " + absl::FormatDuration(patience));
  const std::string said = Printable(absl::StrReplaceAll(Tail(errors_.get()), {{"\n", " "}}));
  if (outcome.ok() || said.empty()) return outcome;
  return absl::Status(outcome.code(), absl::StrCat(outcome.message(), " (", said, ")"));
}

std::string EngineCall::Output() const { return Tail(output_.get()); }

}  // namespace spawnd::broker
