#include "spawnd/client.h"

#include <sys/stat.h>
#include <sys/un.h>

#include <cstdlib>
#include <mutex>

#include "base/daemon/event.h"
#include "base/places.h"
#include "base/refusal.h"
#include "base/status.h"
#include "client/cpp/attachment_state.h"
#include "client/cpp/connect.h"
#include "client/cpp/connection.h"
#include "client/cpp/messages.h"
#include "client/cpp/worker_state.h"

namespace spawnd {
namespace {

using client::Connection;

// `refused` learns whether the path has no listener behind it.
absl::StatusOr<std::shared_ptr<Connection>> Dial(const std::string& path, absl::Duration patience,
                                                 bool* refused = nullptr) {
  UniqueFd sockets[2];
  for (UniqueFd& socket : sockets) {
    ASSIGN_OR_RETURN(socket, client::ConnectToBroker(path, patience, refused));
  }
  return Connection::Open(std::move(sockets[0]), std::move(sockets[1]), patience);
}

// So that reconnecting survives a change of directory, unless that makes the path too long.
std::string Anchored(const std::string& path) {
  const std::string absolute = AbsolutePath(path).value_or(path);
  return path.empty() || absolute.size() >= sizeof(sockaddr_un::sun_path) ? path : absolute;
}

// How long connecting again may take, so that a stopped broker is an error in time.
absl::Duration PatienceFor(const Command& command) {
  const absl::Duration limit = std::min(command.timeout.value_or(Client::kPatience),
                                        command.start_timeout.value_or(Client::kPatience));
  return std::clamp(limit, client::kLongestSilence, Client::kPatience);
}

}  // namespace

struct Client::State {
  State(std::string socket_path, std::shared_ptr<Connection> first)
      : path(std::move(socket_path)), connection(std::move(first)) {}

  // Reconnects only here, before a request is sent: a call that may have had an effect is never
  // repeated.
  absl::StatusOr<std::shared_ptr<Connection>> Live(absl::Duration patience = kPatience) {
    const std::lock_guard lock(mutex);
    if (!connection->lost()) return connection;
    if (path.empty()) return absl::UnavailableError("lost the connection to the broker");
    ASSIGN_OR_RETURN(connection, Dial(path, patience));
    return connection;
  }

  const std::string path;
  std::mutex mutex;
  std::shared_ptr<Connection> connection;
};

std::string RefusalReason(const absl::Status& status) { return ReasonOf(status); }

Client::Client(std::shared_ptr<State> state) : state_(std::move(state)) {}

absl::StatusOr<Client> Client::Connect(absl::Duration patience) {
  const char* named = getenv("SPAWND_SOCKET");
  if (named != nullptr && named[0] != '\0') return Connect(named, patience);
  const std::string defaults[] = {UserPlaces().socket, SystemPlaces().socket};
  for (const std::string& path : defaults) {
    if (struct stat info; lstat(path.c_str(), &info) != 0) continue;
    bool stale = false;
    absl::StatusOr<std::shared_ptr<Connection>> connection = Dial(path, patience, &stale);
    if (connection.ok()) return Client(std::make_shared<State>(path, *std::move(connection)));
    if (!stale) return connection.status();
  }
  return absl::NotFoundError(absl::StrCat("no broker listens at ", defaults[0], " or ", defaults[1],
                                          ". Start spawnd, or set SPAWND_SOCKET."));
}

absl::StatusOr<Client> Client::Connect(const std::string& socket_path, absl::Duration patience) {
  const std::string path = Anchored(socket_path);
  ASSIGN_OR_RETURN(auto connection, Dial(path, patience));
  return Client(std::make_shared<State>(path, std::move(connection)));
}

absl::StatusOr<Client> Client::FromSockets(UniqueFd calls, UniqueFd descriptors) {
  ASSIGN_OR_RETURN(auto connection,
                   Connection::Open(std::move(calls), std::move(descriptors), kPatience));
  return Client(std::make_shared<State>("", std::move(connection)));
}

const std::string& Client::socket_path() const { return state_->path; }

absl::StatusOr<Worker> Client::Spawn(const Command& command) const {
  ASSIGN_OR_RETURN(const auto connection, state_->Live(PatienceFor(command)));
  absl::StatusOr<Worker> worker = SpawnOn(connection, command);
  // A broker that is handing over to a new one refuses so, and has run nothing.
  const std::string why = ReasonOf(worker.status());
  if (why != reason::kUnknownChannel.name && why != reason::kShuttingDown.name) return worker;
  const auto next = state_->Live(PatienceFor(command));
  return next.ok() ? SpawnOn(*next, command) : std::move(worker);
}

absl::StatusOr<Worker> Client::SpawnOn(std::shared_ptr<Connection> connection,
                                       const Command& command) const {
  v1::SpawnRequest request;
  ASSIGN_OR_RETURN(*request.mutable_command(), client::ToMessage(command));
  auto worker = std::make_unique<Worker::State>();
  worker->connection = std::move(connection);

  if (!command.detach) request.set_channel_id(worker->connection->channel().id());
  RETURN_IF_ERROR(client::CheckSize(request.ByteSizeLong()));

  client::DescriptorChannel::Claim claim(worker->connection->channel());
  worker->events = worker->connection->Spawn(request, command);
  v1::SpawnEvent event;
  while (!event.has_started()) {
    ASSIGN_OR_RETURN(event, worker->events->Next());
    if (event.has_waiting() && command.on_waiting) command.on_waiting(event.waiting());
  }
  worker->started = event.started();
  worker->backend = {event.started().backend().type(), event.started().backend().target()};
  if (event.started().has_sandbox()) {
    const v1::SandboxUse& use = event.started().sandbox();
    worker->sandbox = {use.name(), use.sandbox_id(), use.created(), use.replaced_because()};
  } else if (!command.sandbox.empty()) {
    return absl::UnimplementedError(
        "the broker has no named sandboxes. Restart it, or upgrade it.");
  }
  if (command.timeout) worker->timeout_time = MonotonicNow() + *command.timeout;
  if (command.detach) {
    // The call ends now by itself. Cancelling it could be taken for giving the command up.
    while (worker->events->Next().ok()) {
    }
    worker->events.reset();
    worker->detached_from = *this;
  } else {
    ASSIGN_OR_RETURN(worker->descriptors, claim.Take(event.started().spawn_id()));
  }
  return Worker(std::move(worker));
}

absl::Status Client::Signal(const std::string& spawn_id, int signal, bool process_group) const {
  return Signal(spawn_id, signal, SignalOptions{.process_group = process_group});
}

absl::Status Client::Signal(const std::string& spawn_id, int signal,
                            const SignalOptions& options) const {
  ASSIGN_OR_RETURN(const v1::SignalRequest request, client::ToMessage(spawn_id, signal, options));
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Signal(request, absl::InfiniteDuration());
}

absl::StatusOr<Attachment> Client::Attach(const std::string& spawn_id,
                                          const AttachOptions& options) const {
  auto attachment = std::make_unique<Attachment::State>();
  ASSIGN_OR_RETURN(attachment->connection, state_->Live());
  RETURN_IF_ERROR(attachment->Join(spawn_id, options));
  return Attachment(std::move(attachment));
}

absl::StatusOr<Watcher> Client::Watch() const {
  auto watcher = std::make_unique<Watcher::State>();
  ASSIGN_OR_RETURN(watcher->connection, state_->Live());
  watcher->call = watcher->connection->Watch();
  // Whatever starts after this has returned is an event.
  ASSIGN_OR_RETURN(watcher->first, watcher->call->Next());
  return Watcher(std::move(watcher));
}

absl::Status Client::Stop(const std::string& profile, const std::string& name) const {
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Stop(profile, name);
}

absl::StatusOr<v1::DescribeResponse> Client::Describe(const std::string& profile,
                                                      bool settings_only) const {
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Describe(profile, settings_only);
}

absl::StatusOr<v1::ListResponse> Client::List(bool all) const {
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->List(all);
}

absl::StatusOr<v1::ReloadResponse> Client::Reload(bool stop_revoked) const {
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Reload(stop_revoked);
}

absl::StatusOr<v1::ApproveResponse> Client::Approve(const std::string& id, Lasting lasting) const {
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Approve(id, lasting == Lasting::kOnce ? v1::ApproveRequest::ANSWER_ONCE
                                 : lasting == Lasting::kKeep
                                     ? v1::ApproveRequest::ANSWER_KEEP
                                     : v1::ApproveRequest::ANSWER_UNSPECIFIED);
}

absl::StatusOr<v1::ApproveResponse> Client::Reject(const std::string& id) const {
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Approve(id, v1::ApproveRequest::ANSWER_REJECT);
}

absl::StatusOr<v1::ShareResponse> Client::Share(const std::string& profile,
                                                const std::string& directory) const {
  RETURN_IF_ERROR(client::CheckText("the profile", profile));
  ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(directory));
  v1::ShareRequest request;
  request.set_profile(profile);
  request.set_directory(absolute);
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Share(request);
}

absl::StatusOr<v1::HomesResponse> Client::Homes() const {
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Homes(v1::HomesRequest());
}

absl::StatusOr<v1::HomesResponse> Client::ResetHome(const std::string& profile) const {
  RETURN_IF_ERROR(client::CheckText("the profile", profile));
  v1::HomesRequest request;
  request.set_reset(profile);
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Homes(request);
}

absl::StatusOr<v1::HomesResponse> Client::RestoreHome(const std::string& profile) const {
  RETURN_IF_ERROR(client::CheckText("the profile", profile));
  v1::HomesRequest request;
  request.set_restore(profile);
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Homes(request);
}

absl::StatusOr<v1::LoginsResponse> Client::Logins(const std::string& profile) const {
  RETURN_IF_ERROR(client::CheckText("the profile", profile));
  v1::LoginsRequest request;
  request.set_profile(profile);
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Logins(request);
}

absl::StatusOr<v1::LoginsResponse> Client::Logout(const std::string& profile,
                                                  const std::string& name) const {
  // The broker would take it for a request to list.
  if (name.empty())
    return Refuse(reason::kInvalidRequest, "the name is empty. See spawnctl logins.");
  RETURN_IF_ERROR(client::CheckText("the profile and name", profile + " " + name));
  v1::LoginsRequest request;
  request.set_profile(profile);
  request.set_logout(name);
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Logins(request);
}

absl::StatusOr<v1::GuardResponse> Client::Guard() const {
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Guard(v1::GuardRequest());
}

absl::StatusOr<v1::GuardResponse> Client::RestoreItem(const std::string& id) const {
  // The broker would take it for a request to list.
  if (id.empty()) {
    return Refuse(reason::kInvalidRequest, "the id is empty. See spawnctl guard list.");
  }
  RETURN_IF_ERROR(client::CheckText("the id", id));
  v1::GuardRequest request;
  request.set_restore(id);
  ASSIGN_OR_RETURN(const auto connection, state_->Live());
  return connection->Guard(request);
}

}  // namespace spawnd
