#include "helpers/proxy/broker_link.h"

#include <sys/socket.h>

#include <boost/asio/use_awaitable.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/ipc/frame.h"

namespace spawnd::proxy {
namespace {

using boost::asio::use_awaitable;
using boost::asio::posix::descriptor_base;

constexpr size_t kMaxFrameBytes = 16 << 10;
constexpr size_t kMaxSettingsBytes = 32 << 20;
constexpr size_t kMostWaitingDenials = 1024;
// For how long a value counts as fresh.
constexpr std::chrono::milliseconds kFreshFor(500);
// How long a request waits for a slow source: if there is an earlier value to go on with, if that
// was rejected, and if there is none.
constexpr std::chrono::seconds kPatienceWithValue(2);
constexpr std::chrono::seconds kPatienceIfRejected(10);
constexpr std::chrono::seconds kPatienceWithNone(35);
// While a host answers nothing but 401, it is reported this seldom.
constexpr std::chrono::seconds kRejectionPause(60);
// New names under a wildcard: this many at once, and then one after each pause, so that their
// records cannot flood the log.
constexpr int kLookUpsAtOnce = 2048;
constexpr std::chrono::milliseconds kLookUpPause(500);
constexpr size_t kMostLookedUp = 16384;
constexpr std::chrono::minutes kHoldTime(2);
// How often a held client is checked for having gone.
constexpr std::chrono::seconds kHoldCheck(1);
// A client's end comes behind all that it has sent. The larger is more than the kernel's buffers
// hold.
constexpr size_t kHeldBytes = 64 << 10;
constexpr size_t kHeldUploadBytes = 16 << 20;
constexpr size_t kMostHeldUploads = 16;
// What a frame has room for, beside the rest of its message.
constexpr size_t kMaxUseBytes = 15 << 10;

bool HasGone(Stream& client, size_t most) {
  for (size_t had = SIZE_MAX; client.input.size() != had && client.input.size() < most;) {
    had = client.input.size();
    client.FillNow();
  }
  return client.ended() || client.deaf();
}

}  // namespace

Task<BrokerLink::Accepted> BrokerLink::Accept() {
  while (true) {
    co_await socket_.async_wait(descriptor_base::wait_read, use_awaitable);
    std::vector<UniqueFd> fds;
    absl::StatusOr<ToProxy> said = ReceiveMessage<ToProxy>(kBrokerFd, kMaxFrameBytes, &fds);
    if (IsClosed(said.status())) {
      ended_ = true;
      socket_.cancel();
      for (auto& [id, answer] : answers_) answer.changed.Notify();
      for (Signal* waiting : awaiting_values_) waiting->Notify();
      co_return Accepted();
    }
    // A wake-up can be for a message that has been read since.
    if (absl::IsUnavailable(said.status())) continue;
    if (!said.ok()) throw std::runtime_error(std::string(said.status().message()));
    // A second one is a relay's other end, or a receipt.
    fds.resize(said->has_relay() || said->has_configure() ? 2 : 1);
    if (said->has_client() || said->has_relay() || said->has_resolver()) {
      Accepted accepted;
      accepted.resolver = said->has_resolver();
      accepted.sockets = std::move(fds);
      if (said->has_relay()) accepted.permits.relay = said->relay();
      co_return accepted;
    }
    if (said->has_refreshed()) {
      Freshness& freshness = values_[said->refreshed()];
      freshness.asking = false;
      freshness.file = std::move(fds[0]);
      freshness.next_check = Clock::now() + kFreshFor;
      for (Signal* waiting : awaiting_values_) waiting->Notify();
    }
    if (said->has_recorded() && recorded_.contains(said->recorded().id())) {
      recorded_[said->recorded().id()] = said->recorded().failure();
      for (Signal* waiting : awaiting_values_) waiting->Notify();
    }
    if (said->has_configure()) Configure(fds[0].get());
    if (said->has_configure() || said->has_answered()) {
      ++news_;
      for (Signal* waiting : awaiting_values_) waiting->Notify();
    }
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
  ++version_;
  on_settings_(fresh);
}

void BrokerLink::Refresh(const std::string& name, bool rejected, bool expiring) {
  values_[name].asking = true;
  values_[name].asked = Clock::now();
  FromProxy message;
  message.mutable_refresh()->set_name(name);
  message.mutable_refresh()->set_rejected(rejected);
  message.mutable_refresh()->set_expiring(expiring);
  Post(message);
}

Task<> BrokerLink::AwaitRefresh(const Freshness& freshness, Clock::duration patience) {
  Signal answered(socket_.get_executor());
  awaiting_values_.insert(&answered);
  const absl::Cleanup forget = [this, &answered] { awaiting_values_.erase(&answered); };
  const Clock::time_point deadline = freshness.asked + patience;
  while (freshness.asking && !ended_ && Clock::now() < deadline) co_await answered.Wait(deadline);
}

Task<> BrokerLink::Freshen(std::string name) {
  const Freshness& freshness = values_[name];
  const bool lacking = ValueOf(settings_, name).empty();
  if (!freshness.asking && (lacking || Clock::now() >= freshness.next_check)) {
    Refresh(name, /*rejected=*/false);
  }
  const Clock::duration patience = lacking ? kPatienceWithNone : kPatienceWithValue;
  co_await AwaitRefresh(freshness, patience);
}

Task<bool> BrokerLink::Rejected(std::string name, std::string value) {
  Freshness& freshness = values_[name];
  co_await AwaitRefresh(freshness, kPatienceIfRejected);
  if (!freshness.asking && ValueOf(settings_, name) == value &&
      Clock::now() >= freshness.next_rejection) {
    freshness.next_rejection = Clock::now() + kRejectionPause;
    Refresh(name, /*rejected=*/true);
  }
  co_await AwaitRefresh(freshness, kPatienceIfRejected);
  const absl::string_view latest = ValueOf(settings_, name);
  co_return !latest.empty() && latest != value;
}

Task<> BrokerLink::Renew(std::string name, bool ask, bool needed) {
  const Freshness& freshness = values_[name];
  if (ask && !freshness.asking) Refresh(name, /*rejected=*/false, /*expiring=*/true);
  if (needed) co_await AwaitRefresh(freshness, kPatienceWithNone);
}

Task<UniqueFd> BrokerLink::OpenLogin(std::string name) {
  Freshness& freshness = values_[name];
  if (!freshness.asking) Refresh(name, /*rejected=*/false);
  co_await AwaitRefresh(freshness, kPatienceWithNone);
  co_return std::move(freshness.file);
}

void BrokerLink::LoggingIn(bool begins) {
  logins_ += begins ? 1 : -1;
  FromProxy message;
  message.set_logging_in(logins_ > 0);
  Post(message);
}

Task<std::string> BrokerLink::Record(FromProxy::Record record) {
  const uint64_t id = ++next_id_;
  FromProxy message;
  (*message.mutable_record() = std::move(record)).set_id(id);
  Signal answered(socket_.get_executor());
  const std::optional<std::string>& failure = recorded_[id];
  awaiting_values_.insert(&answered);
  const absl::Cleanup forget = [this, id, &answered] {
    recorded_.erase(id);
    awaiting_values_.erase(&answered);
  };
  Post(message);
  while (!failure && !ended_) co_await answered.Wait();
  if (!failure) throw std::runtime_error("the sandbox has ended");
  co_return *failure;
}

void BrokerLink::Post(const FromProxy& message) {
  // A worker's denials cost it nothing, and the broker keeps only so many of them anyway.
  if (message.has_denial() && outbox_.size() > kMostWaitingDenials) return;
  outbox_.Add(message.SerializeAsString());
  Flush();
}

void BrokerLink::Flush() {
  if (flushing_) return;
  // After a failure the broker has gone, which Accept() will find.
  if (!outbox_.Flush(kBrokerFd).ok()) outbox_ = {};
  if (outbox_.empty()) return;
  flushing_ = true;
  socket_.async_wait(descriptor_base::wait_write, [this](boost::system::error_code) {
    flushing_ = false;
    Flush();
  });
}

// With no `socket` to fill, it only has the destination judged.
Task<ToProxy::Dialled> BrokerLink::Ask(const Endpoint& endpoint, Signal& changed, UniqueFd* socket,
                                       const FromProxy::Use* use) {
  const uint64_t id = ++next_id_;
  Answer& answer = answers_.emplace(id, Answer{changed}).first->second;
  const absl::Cleanup forget = [this, id] { answers_.erase(id); };
  FromProxy message;
  message.mutable_dial()->set_id(id);
  message.mutable_dial()->set_host(endpoint.host);
  message.mutable_dial()->set_port(endpoint.port);
  message.mutable_dial()->set_judge_only(socket == nullptr);
  if (use != nullptr) *message.mutable_dial()->mutable_use() = *use;
  Post(message);
  while (!answer.dialled && !ended_) co_await changed.Wait();
  if (!answer.dialled || ended_) throw std::runtime_error("the sandbox has ended");
  if (socket != nullptr) *socket = std::move(answer.socket);
  co_return *answer.dialled;
}

// Returns when it is time to ask again. Nothing is sent for a client that has gone meanwhile.
Task<> BrokerLink::Hold(const Held& held, Stream& client, Clock::time_point& deadline) {
  deadline = std::min(deadline, Clock::now() + kHoldTime);
  const std::string again =
      absl::StrCat(". Have an approver run `spawnctl approve ", held.question, "`, and try again.");
  const std::string what = held.secret.empty() ? "connecting to " + held.endpoint.ToString()
                                               : absl::StrCat("this use of ", held.secret, " at ",
                                                              held.endpoint.ToString());
  Signal woken(socket_.get_executor());
  const size_t uploads = held.body_unread ? 1 : 0;
  awaiting_values_.insert(&woken);
  held_uploads_ += uploads;
  const absl::Cleanup forget = [this, &woken, uploads] {
    awaiting_values_.erase(&woken);
    held_uploads_ -= uploads;
  };
  if (held_uploads_ > kMostHeldUploads)
    throw Refusal(429, absl::StrCat(what, " needs approval, and 16 uploads are waiting", again));
  while (Clock::now() < deadline) {
    const bool due = held.news != news_;
    if (ended_) throw std::runtime_error("the sandbox has ended");
    if (HasGone(client, due && held.body_unread ? kHeldUploadBytes : kHeldBytes))
      throw Refusal(403, absl::StrCat(what, " needs approval, and its client did not wait", again));
    if (due) co_return;
    const Clock::time_point next = std::min(deadline, Clock::now() + kHoldCheck);
    co_await woken.Wait(next);
  }
  Refusal refusal(403, absl::StrCat(what, " needs approval, and none came in 2 minutes", again));
  refusal.secret = held.secret;
  Deny(APPROVAL_TIMEOUT, refusal, held.endpoint);
  throw Refusal(refusal);
}

Task<bool> BrokerLink::Approves(const Endpoint& endpoint, const FromProxy::Use& use, Stream& client,
                                bool body_unread, Clock::time_point& deadline) {
  if (use.ByteSizeLong() > kMaxUseBytes) {
    throw Refusal(413,
                  "this request needs approval, and an approver is shown 15 KiB of it "
                  "at most. Send less at once.",
                  "REQUEST_NOT_ALLOWED");
  }
  Signal answered(socket_.get_executor());
  Held held = {
      .news = news_, .endpoint = endpoint, .secret = use.secret(), .body_unread = body_unread};
  const ToProxy::Dialled judged = co_await Ask(endpoint, answered, nullptr, &use);
  if (judged.status() == 0) co_return true;
  if (!judged.has_waits_for()) throw Refusal(static_cast<int>(judged.status()), judged.message());
  held.question = judged.waits_for();
  co_await Hold(held, client, deadline);
  co_return false;
}

Endpoint BrokerLink::Named(Endpoint endpoint) {
  if (!NameAddresses::IsMadeUp(endpoint.host)) return endpoint;
  // The worker may have it from an earlier proxy.
  if (addresses.NameAt(endpoint.host) == nullptr) {
    for (const Settings::Rule& rule : settings_.routes()) {
      if (!rule.wildcard()) addresses.AddressOf(rule.host());
    }
    for (const Settings::Rule& rule : settings_.asked()) {
      if (!rule.wildcard()) addresses.AddressOf(rule.host());
    }
  }
  if (const std::string* name = addresses.NameAt(endpoint.host)) endpoint.host = *name;
  return endpoint;
}

// Such a name can itself carry data to whoever serves its domain, even if no connection follows.
Task<> BrokerLink::RecordLookUp(const Endpoint& endpoint, ProxyConnection& connection) {
  const std::string name(absl::StripSuffix(endpoint.host, "."));
  if (looked_up_.contains(name) || !IsOpenByWildcard(settings_, {name, endpoint.port})) co_return;
  next_look_up_ =
      std::max(next_look_up_, Clock::now() - kLookUpsAtOnce * kLookUpPause) + kLookUpPause;
  for (const Clock::time_point due = next_look_up_; Clock::now() < due && !ended_;)
    co_await connection.changed.Wait(due);
  FromProxy::Record record;
  record.set_host(name);
  record.set_port(endpoint.port);
  record.set_since_unix_millis(absl::ToUnixMillis(absl::Now()));
  const std::string failure = co_await Record(std::move(record));
  if (!failure.empty())
    throw Refusal(503, "no name under a wildcard is looked up without a record: " + failure,
                  "AUDIT_FAILED");
  if (looked_up_.size() == kMostLookedUp) looked_up_.clear();
  looked_up_.insert(name);
}

Task<> BrokerLink::ReportRefused(std::string name) {
  Signal answered(socket_.get_executor());
  const Endpoint endpoint = {std::move(name), 0};
  co_await Ask(endpoint, answered, nullptr);
}

Task<ToProxy::Dialled> BrokerLink::Dial(const Endpoint& asked, ProxyConnection& connection) {
  const Endpoint endpoint = Named(asked);
  if (connection.outside.aborted()) throw std::runtime_error("aborted");
  connection.outside.Close();
  connection.permits = {};
  std::optional<DialTurns::Turn> turn;
  Clock::time_point deadline = Clock::time_point::max();
  while (true) {
    if (!turn) turn.emplace(turns_, absl::AsciiStrToLower(endpoint.ToString()), connection.changed);
    while (!turn->granted()) co_await connection.changed.Wait();
    co_await RecordLookUp(endpoint, connection);
    const uint64_t news = news_;
    const uint64_t version = version_;
    UniqueFd socket;
    const ToProxy::Dialled dialled = co_await Ask(endpoint, connection.changed, &socket);
    if (dialled.has_waits_for()) {
      turn.reset();  // A question holds up no other dial.
      const Held held = {dialled.waits_for(), news, endpoint};
      co_await Hold(held, connection.inside, deadline);
      continue;
    }
    if (dialled.status() != 0) throw Refusal(static_cast<int>(dialled.status()), dialled.message());
    Permits permits(dialled, endpoint.port);
    // The policy may have changed during the dial.
    if (version != version_ && !permits.WhyRevoked(settings_).empty()) continue;
    connection.permits = std::move(permits);
    connection.outside.Open(std::move(socket));
    co_return dialled;
  }
}

Task<bool> BrokerLink::Allows(const Endpoint& endpoint, ProxyConnection& connection) {
  // The tunnel waits on its connection's own signal meanwhile.
  Signal answered(socket_.get_executor());
  Clock::time_point deadline = Clock::time_point::max();
  while (true) {
    const uint64_t version = version_;
    const uint64_t news = news_;
    const ToProxy::Dialled judged = co_await Ask(endpoint, answered, nullptr);
    if (judged.has_waits_for()) {
      const Held held = {judged.waits_for(), news, endpoint};
      try {
        co_await Hold(held, connection.inside, deadline);
      } catch (const Refusal&) {
        co_return false;
      }
      continue;
    }
    if (judged.status() != 0) co_return false;
    // An approval may be spent. The caller holds this to the new settings.
    if (version != version_ && !judged.approved()) continue;
    if (judged.approved()) connection.permits.approved.insert(judged.host());
    connection.permits.endpoints.push_back({judged.host(), endpoint.port});
    co_return true;
  }
}

void BrokerLink::Deny(Reason reason, const Refusal& refusal, const Endpoint& endpoint) {
  FromProxy message;
  message.mutable_denial()->set_reason(reason);
  message.mutable_denial()->set_message(refusal.message.substr(0, kMaxFrameBytes / 2));
  message.mutable_denial()->set_host(endpoint.host);
  message.mutable_denial()->set_port(endpoint.port);
  message.mutable_denial()->set_secret(refusal.secret);
  Post(message);
}

}  // namespace spawnd::proxy
