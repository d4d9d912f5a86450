#include "helpers/proxy/broker_link.h"

#include <sys/socket.h>

#include <boost/asio/use_awaitable.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/ipc/frame.h"

namespace spawnd::proxy {
namespace {

using boost::asio::use_awaitable;
using boost::asio::posix::descriptor_base;

constexpr size_t kMaxFrameBytes = 16 << 10;
constexpr size_t kMaxSettingsBytes = 32 << 20;

}  // namespace

Task<std::vector<UniqueFd>> BrokerLink::Accept() {
  while (true) {
    co_await socket_.async_wait(descriptor_base::wait_read, use_awaitable);
    std::vector<UniqueFd> fds;
    absl::StatusOr<ToProxy> said = ReceiveMessage<ToProxy>(kBrokerFd, kMaxFrameBytes, &fds);
    if (IsClosed(said.status())) {
      ended_ = true;
      socket_.cancel();
      for (auto& [id, answer] : answers_) answer.changed.Notify();
      co_return fds;
    }
    // A wake-up can be for a message that has been read since.
    if (absl::IsUnavailable(said.status())) continue;
    if (!said.ok()) throw std::runtime_error(std::string(said.status().message()));
    fds.resize(said->has_relay() ? 2 : 1);
    if (said->has_client() || said->has_relay()) co_return fds;
    if (said->has_configure()) Configure(fds[0].get());
    const auto answer = answers_.find(said->dialled().id());
    if (!said->has_dialled() || answer == answers_.end()) continue;
    answer->second.dialled = said->dialled();
    answer->second.socket = std::move(fds[0]);
    answer->second.changed.Notify();
  }
}

void BrokerLink::Configure(int file) {
  const absl::StatusOr<Secret> bytes = ReadSecret(file, kMaxSettingsBytes);
  Settings fresh;
  if (!bytes.ok() ||
      !fresh.ParseFromArray(bytes->Reveal().data(), static_cast<int>(bytes->size()))) {
    throw std::runtime_error("cannot read its settings");
  }
  // The old ones are deleted, and so wiped.
  settings_.Swap(&fresh);
}

Task<> BrokerLink::Send(const FromProxy& message) {
  while (!SendMessage(kBrokerFd, message, {}, MSG_DONTWAIT).ok()) {
    if (errno != EAGAIN || ended_) throw std::runtime_error("the broker has gone");
    co_await socket_.async_wait(descriptor_base::wait_write, use_awaitable);
  }
}

// With no `socket` to fill, it only has the destination judged.
Task<ToProxy::Dialled> BrokerLink::Ask(const Endpoint& endpoint, Signal& changed,
                                       UniqueFd* socket) {
  const uint64_t id = ++next_id_;
  Answer& answer = answers_.emplace(id, Answer{changed}).first->second;
  const absl::Cleanup forget = [this, id] { answers_.erase(id); };
  FromProxy message;
  message.mutable_dial()->set_id(id);
  message.mutable_dial()->set_host(endpoint.host);
  message.mutable_dial()->set_port(endpoint.port);
  message.mutable_dial()->set_judge_only(socket == nullptr);
  co_await Send(message);
  while (!answer.dialled && !ended_) co_await changed.Wait();
  if (!answer.dialled || ended_) throw std::runtime_error("the sandbox has ended");
  if (socket != nullptr) *socket = std::move(answer.socket);
  co_return *answer.dialled;
}

Task<ToProxy::Dialled> BrokerLink::Dial(const Endpoint& endpoint, ProxyConnection& connection) {
  connection.outside.Close();
  const DialTurns::Turn turn(turns_, absl::AsciiStrToLower(endpoint.ToString()),
                             connection.changed);
  while (!turn.granted()) co_await connection.changed.Wait();
  UniqueFd socket;
  const ToProxy::Dialled dialled = co_await Ask(endpoint, connection.changed, &socket);
  if (dialled.status() != 0) throw Refusal(static_cast<int>(dialled.status()), dialled.message());
  connection.outside.Open(std::move(socket));
  co_return dialled;
}

Task<bool> BrokerLink::Allows(const Endpoint& endpoint) {
  // The tunnel waits on its connection's own signal meanwhile.
  Signal answered(socket_.get_executor());
  const ToProxy::Dialled judged = co_await Ask(endpoint, answered, nullptr);
  co_return judged.status() == 0;
}

Task<> BrokerLink::Deny(Reason reason, const Refusal& refusal, const Endpoint& endpoint) {
  FromProxy message;
  message.mutable_denial()->set_reason(reason);
  message.mutable_denial()->set_message(refusal.message);
  message.mutable_denial()->set_host(endpoint.host);
  message.mutable_denial()->set_port(endpoint.port);
  co_await Send(message);
}

}  // namespace spawnd::proxy
