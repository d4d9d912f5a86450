#include <sys/ioctl.h>

#include "base/daemon/event.h"
#include "base/status.h"
#include "client/cpp/messages.h"
#include "client/cpp/worker_state.h"
#include "spawnd/client.h"

namespace spawnd {

Worker::Worker(std::unique_ptr<State> state) : state_(std::move(state)) {}
Worker::Worker(Worker&&) noexcept = default;
Worker& Worker::operator=(Worker&&) noexcept = default;
Worker::~Worker() = default;

const std::string& Worker::id() const { return state_->started.spawn_id(); }
const std::string& Worker::profile() const { return state_->started.profile(); }
const Backend& Worker::backend() const { return state_->backend; }
const std::optional<SandboxUse>& Worker::sandbox() const { return state_->sandbox; }
const std::string& Worker::workspace() const { return state_->started.workspace(); }
const std::string& Worker::cwd() const { return state_->started.cwd(); }
pid_t Worker::pid() const { return state_->started.pid(); }

std::vector<PublishedPort> Worker::published() const {
  std::vector<PublishedPort> ports;
  ports.reserve(state_->started.published_size());
  for (const v1::PublishedPort& one : state_->started.published()) {
    ports.push_back({static_cast<uint16_t>(one.port()), static_cast<uint16_t>(one.host_port())});
  }
  return ports;
}

Restriction Worker::restriction() const {
  const v1::Restriction& given = state_->started.restrict();
  Restriction only = {.read_only = given.read_only(),
                      .no_network = given.no_network(),
                      .no_agent = given.no_agent()};
  const auto& hosts = given.only_hosts().names();
  const auto& secrets = given.only_secrets().names();
  if (given.has_only_hosts()) only.only_hosts.emplace(hosts.begin(), hosts.end());
  if (given.has_only_secrets()) only.only_secrets.emplace(secrets.begin(), secrets.end());
  return only;
}

std::vector<std::string> Worker::managed() const {
  return {state_->started.managed().begin(), state_->started.managed().end()};
}

const v1::Started& Worker::started() const { return state_->started; }

UniqueFd& Worker::stdin_fd() { return state_->descriptors.input; }
UniqueFd& Worker::stdout_fd() { return state_->descriptors.output; }
UniqueFd& Worker::stderr_fd() { return state_->descriptors.error; }
UniqueFd& Worker::terminal_fd() { return state_->descriptors.terminal; }
std::map<int, UniqueFd>& Worker::extra_fds() { return state_->descriptors.extras; }
UniqueFd& Worker::pidfd() { return state_->descriptors.pidfd; }

absl::StatusOr<Exit> Worker::Wait(const std::function<void(const Denied&)>& on_denied,
                                  const std::function<void(const Notice&)>& on_notice) {
  const std::lock_guard lock(state_->wait_mutex);
  const auto keep = [&](const Notice& notice) {
    {
      const std::lock_guard keeping(state_->notices_mutex);
      state_->notices.push_back(notice);
    }
    if (on_notice) on_notice(notice);
  };
  if (state_->detached_from && !state_->exit) {
    ASSIGN_OR_RETURN(state_->exit, state_->detached_from->Wait(id(), on_denied, keep));
  }
  while (!state_->exit) {
    ASSIGN_OR_RETURN(const v1::SpawnEvent event, state_->events->Next());
    if (event.has_exited()) state_->exit = client::FromMessage(event.exited());
    if (event.has_denied() && on_denied) on_denied(client::FromMessage(event.denied()));
    if (event.has_notice()) keep(client::FromMessage(event.notice()));
  }
  return *state_->exit;
}

std::vector<Notice> Worker::notices() const {
  const std::lock_guard lock(state_->notices_mutex);
  return state_->notices;
}

absl::Status Worker::Signal(int signal, bool process_group) const {
  return Signal(signal, SignalOptions{.process_group = process_group});
}

absl::Status Worker::Signal(int signal, const SignalOptions& options) const {
  ASSIGN_OR_RETURN(const v1::SignalRequest request, client::ToMessage(id(), signal, options));
  const absl::Duration left = std::max(state_->timeout_time - MonotonicNow(), absl::ZeroDuration());
  return state_->connection->Signal(request, left + client::kLongestSilence);
}

absl::Status Worker::Resize(uint16_t rows, uint16_t columns) const {
  const UniqueFd& terminal = state_->descriptors.terminal;
  if (!terminal.valid()) return absl::FailedPreconditionError("the worker has no terminal");
  const winsize size = {.ws_row = rows, .ws_col = columns};
  return Check(ioctl(terminal.get(), TIOCSWINSZ, &size), "cannot resize the terminal");
}

}  // namespace spawnd
