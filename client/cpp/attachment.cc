// Attachment and Watcher: the calls that follow spawns which they did not start.

#include <utility>

#include "base/status.h"
#include "client/cpp/attachment_state.h"
#include "client/cpp/messages.h"
#include "spawnd/client.h"

namespace spawnd {
namespace {

constexpr size_t kInputPieceBytes = 64 << 10;

v1::AttachRequest::Mode ToAttachMode(AttachOptions::Mode mode) {
  switch (mode) {
    case AttachOptions::Mode::kLogs:
      return v1::AttachRequest::MODE_LOGS;
    case AttachOptions::Mode::kFollow:
      return v1::AttachRequest::MODE_FOLLOW;
    case AttachOptions::Mode::kWait:
      return v1::AttachRequest::MODE_WAIT;
    case AttachOptions::Mode::kInput:
      return v1::AttachRequest::MODE_INPUT;
    case AttachOptions::Mode::kInteractive:
      break;
  }
  return v1::AttachRequest::MODE_UNSPECIFIED;
}

// Empty for an event that is newer than this library.
std::optional<Attachment::Event> ToEvent(v1::ExecEvent& event) {
  if (event.has_stdout()) return Chunk{std::move(*event.mutable_stdout()), false};
  if (event.has_stderr()) return Chunk{std::move(*event.mutable_stderr()), true};
  if (event.has_dropped()) return Dropped{event.dropped().bytes()};
  if (event.has_denied()) return client::FromMessage(event.denied());
  if (event.has_notice()) return client::FromMessage(event.notice());
  if (event.has_exited()) return client::FromMessage(event.exited());
  return std::nullopt;
}

}  // namespace

absl::Status Attachment::State::Join(const std::string& spawn_id, const AttachOptions& options) {
  RETURN_IF_ERROR(client::CheckText("the spawn id", spawn_id));
  v1::ExecRequest request;
  v1::AttachRequest& attach = *request.mutable_attach();
  attach.set_spawn_id(spawn_id);
  attach.set_offset(options.offset);
  attach.set_mode(ToAttachMode(options.mode));
  if (options.screen) {
    attach.mutable_screen()->set_rows(options.screen->rows);
    attach.mutable_screen()->set_columns(options.screen->columns);
  }
  RETURN_IF_ERROR(client::CheckSize(request.ByteSizeLong()));
  offset = options.offset;
  call = connection->Attach();
  call->Write(request);  // If it fails, Next says why.
  ASSIGN_OR_RETURN(const std::optional<v1::ExecEvent> first, call->Next());
  if (!first || !first->has_started())
    return absl::DataLossError("the broker did not send Started");
  started = first->started();
  return absl::OkStatus();
}

absl::Status Attachment::State::Send(const v1::ExecRequest& request) {
  return call->Write(request) ? absl::OkStatus()
                              : absl::FailedPreconditionError("the call has ended");
}

Attachment::Attachment(std::unique_ptr<State> state) : state_(std::move(state)) {}
Attachment::Attachment(Attachment&&) noexcept = default;
Attachment& Attachment::operator=(Attachment&&) noexcept = default;
Attachment::~Attachment() = default;

const std::string& Attachment::profile() const { return state_->started.profile(); }
bool Attachment::has_terminal() const { return state_->started.terminal(); }
const v1::Started& Attachment::started() const { return state_->started; }
uint64_t Attachment::offset() const { return state_->offset; }

absl::StatusOr<std::optional<Attachment::Event>> Attachment::Next() {
  while (true) {
    ASSIGN_OR_RETURN(std::optional<v1::ExecEvent> message, state_->call->Next());
    if (!message) return std::optional<Event>();
    if (message->offset() != 0) state_->offset = message->offset();
    if (std::optional<Event> event = ToEvent(*message)) return event;
  }
}

absl::Status Attachment::Write(std::string_view input) {
  v1::ExecRequest request;
  for (size_t at = 0; at < input.size(); at += kInputPieceBytes) {
    request.mutable_stdin()->assign(input.substr(at, kInputPieceBytes));
    RETURN_IF_ERROR(state_->Send(request));
  }
  return absl::OkStatus();
}

absl::Status Attachment::CloseInput() {
  v1::ExecRequest request;
  request.set_close_stdin(true);
  return state_->Send(request);
}

absl::Status Attachment::Resize(uint16_t rows, uint16_t columns) {
  if (!has_terminal()) return absl::FailedPreconditionError("the worker has no terminal");
  v1::ExecRequest request;
  request.mutable_resize()->set_rows(rows);
  request.mutable_resize()->set_columns(columns);
  return state_->Send(request);
}

absl::Status Attachment::Leave() {
  v1::ExecRequest request;
  request.set_leave(true);
  return state_->Send(request);
}

void Attachment::Cancel() { state_->call->Cancel(); }

absl::StatusOr<Exit> Client::Wait(const std::string& spawn_id,
                                  const std::function<void(const Denied&)>& on_denied,
                                  const std::function<void(const Notice&)>& on_notice) const {
  ASSIGN_OR_RETURN(Attachment attachment, Attach(spawn_id, {.mode = AttachOptions::Mode::kWait}));
  while (true) {
    ASSIGN_OR_RETURN(const std::optional<Attachment::Event> event, attachment.Next());
    if (!event) return absl::InternalError("the broker ended the call without an exit status");
    if (const auto* exit = std::get_if<Exit>(&*event)) {
      attachment.Next().IgnoreError();  // The call's end, by which the spawn is forgotten.
      return *exit;
    }
    if (const auto* denied = std::get_if<Denied>(&*event); denied && on_denied) on_denied(*denied);
    if (const auto* notice = std::get_if<Notice>(&*event); notice && on_notice) on_notice(*notice);
  }
}

Watcher::Watcher(std::unique_ptr<State> state) : state_(std::move(state)) {}
Watcher::Watcher(Watcher&&) noexcept = default;
Watcher& Watcher::operator=(Watcher&&) noexcept = default;
Watcher::~Watcher() = default;

absl::StatusOr<v1::WatchEvent> Watcher::Next() {
  std::optional<v1::WatchEvent> event = std::exchange(state_->first, std::nullopt);
  if (!event) {
    ASSIGN_OR_RETURN(event, state_->call->Next());
  }
  if (!event) return absl::UnavailableError("the broker is stopping");
  return *std::move(event);
}

void Watcher::Cancel() { state_->call->Cancel(); }

}  // namespace spawnd
