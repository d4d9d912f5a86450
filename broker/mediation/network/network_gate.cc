#include "broker/mediation/network/network_gate.h"

#include <sys/socket.h>

#include <set>

#include "absl/algorithm/container.h"
#include "base/inside.h"
#include "base/ipc/frame.h"
#include "base/ipc/process.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/mediation/approvals.h"
#include "broker/mediation/network/dials.h"
#include "broker/mediation/network/egress.h"
#include "broker/mediation/network/redirect.h"
#include "broker/mediation/network/refresher.h"
#include "broker/mediation/network/tcp.h"
#include "broker/secrets/impersonation.h"
#include "broker/secrets/logins.h"
#include "helpers/proxy/proxy.pb.h"
#include "policy/model/keys/key.h"
#include "policy/model/routes.h"
#include "policy/plan/narrow/restriction.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxFrameBytes = 16 << 10;
constexpr size_t kMaxHostBytes = 255;
constexpr size_t kMaxMessageBytes = 1024;
// Past this many connections in the broker's hands, the rest wait in the kernel's or the proxy's.
constexpr size_t kMaxPending = 128;
// So that a port whose server has stalled holds up no other. The proxy does the same for hosts.
constexpr size_t kMaxPendingOnePort = 8;
constexpr absl::Duration kDrainPatience = absl::Seconds(2);
constexpr absl::Duration kReceiptPatience = absl::Seconds(5);
// The proxy waits 30 s for a login's tokens.
constexpr absl::Duration kLoginPatience = absl::Seconds(31);
constexpr int kSourcePatienceMs = 5000;
// Where the ports begin among the descriptors that the gate waits for.
constexpr size_t kFirstPort = 6;
constexpr int kDnsPort = 53;
constexpr size_t kMaxStrangers = 16;

// Made as the worker, so that a firewall or a service that asks whose it is does not see root.
UniqueFd SocketOf(const policy::SpawnPlan& plan, const policy::BrokerConfig& config, int family) {
  UniqueFd fd;
  ActAs(plan.access.worker, config, [&] { fd = NewTcpSocket(family); }).IgnoreError();
  return fd;
}

// Connects to ports inside the sandbox. Safe to share between threads.
class SocketSource {
 public:
  explicit SocketSource(UniqueFd init) : init_(std::move(init)) {}

  absl::StatusOr<UniqueFd> Connect(int port, const Event& given_up) {
    ASSIGN_OR_RETURN(Frame made, Ask());
    made.fds.resize(2);
    const auto take = [&made](int family) {
      return std::move(made.fds[family == AF_INET ? 0 : 1]);
    };
    return ConnectTcp({"127.0.0.1", "::1"}, port, take, given_up);
  }

 private:
  absl::StatusOr<Frame> Ask() {
    const MutexLock lock(mutex_);
    RETURN_IF_ERROR(SendFrame(init_.get(), "", {}, MSG_DONTWAIT));
    pollfd answer = {init_.get(), POLLIN};
    if (poll(&answer, 1, kSourcePatienceMs) <= 0) return absl::UnavailableError("no answer");
    return ReceiveFrame(init_.get(), 0);
  }

  Mutex mutex_;
  const UniqueFd init_;
};

class NetworkGate final : public Gate {
 public:
  NetworkGate(const GateContext& context, Network& network)
      : context_(context), network_(network), plan_(context.rules) {}
  ~NetworkGate() override { network_.Close(); }

  absl::Status Listen(TakeListener take_listener) {
    if (!dials_.usable())
      return Refuse(reason::kLimitExceeded, "the broker has too many open files");
    const auto take = [&](Port::Kind kind, int port) {
      ports_.push_back({take_listener(LoopbackPort(port)), kind, port});
    };
    if (profile().network.mode == policy::Network::Mode::kProxy) {
      take(Port::kProxy, kProxyPort);
      resolver_ = Share(take_listener(kResolverSocket));
      if (!BindToLoopback(resolver_->get(), kDnsPort)) resolver_.reset();
      redirect_ = Redirect(take_listener(kRouteSocket), take_listener(kFilterSocket));
      // A failure is told at the first look-up. The proxy's port works without it.
      redirect_.Apply(profile(), /*needed=*/false).IgnoreError();
    }
    for (const int port : profile().network.local_ports) take(Port::kLocal, port);
    source_ = std::make_shared<SocketSource>(take_listener(kSocketSource));
    return absl::OkStatus();
  }

  std::vector<pollfd> Wanted() const override {
    const bool room = dials_.size() + outbox_.size() < kMaxPending;
    const short events = (room ? POLLIN : 0) | (outbox_.empty() ? 0 : POLLOUT);
    std::vector<pollfd> fds = {{network_.news_fd(), POLLIN},
                               {dials_.fd(), POLLIN},
                               {channel_.get(), events},
                               {receipt_.get(), POLLIN},
                               {room && resolver_ && !resolving_ ? resolver_->get() : -1, POLLIN},
                               {answered_ ? answered_->fd() : -1, POLLIN}};
    for (const Port& entry : ports_) {
      const bool takes =
          room && relays_pending_.count({entry.kind, entry.port}) < kMaxPendingOnePort;
      fds.push_back({takes ? entry.listener.get() : -1, POLLIN});
    }
    return fds;
  }

  absl::Time deadline() const override { return receipt_due_; }

  void Follow(const std::shared_ptr<const PolicyTerm>& term) override {
    const auto old = std::exchange(plan_, context_.rules);
    if (old->access.profile == profile()) return;
    refresher_.Reset();
    redirect_.Apply(profile(), /*needed=*/false).IgnoreError();
    for (const auto& [name, source] : old->access.profile.secrets) {
      if (policy::IsPlaceholder(old->access.profile, name) &&
          !policy::IsPlaceholder(profile(), name)) {
        network_.Keep(name, source, Secret()).IgnoreError();
      }
    }
    if (!channel_.valid()) return;
    auto ends = SocketPair();
    if (!ends.ok() || !Configure(Share(std::move(ends->second))).ok()) return Lose();
    receipt_ = std::move(ends->first);
    receipt_due_ = std::min(receipt_due_, MonotonicNow() + kReceiptPatience);
    if (term_ == nullptr) term_ = term;
  }

  void Work(std::span<const pollfd> fds) override {
    if (fds[3].revents != 0 && receipt_.get() == fds[3].fd) Settle();
    if (MonotonicNow() >= receipt_due_) return Lose();
    // First, and whatever the poll said: a new value must be ahead of the connection that needs it.
    TakeNews();
    if ((fds[2].revents & ~POLLOUT) != 0) Read();
    if (fds[1].revents != 0) dials_.Work();
    if (fds[4].revents != 0) StartResolving();
    if (answered_ != nullptr && answered_->raised()) {
      answered_.reset();
      proxy::ToProxy message;
      message.set_answered(true);
      if (channel_.valid()) outbox_.Add(message.SerializeAsString());
    }
    for (size_t i = kFirstPort; i < fds.size(); ++i) {
      if (fds[i].revents != 0) Accept(ports_[i - kFirstPort]);
    }
    if (!outbox_.Flush(channel_.get()).ok()) Lose();
  }

  // What a worker wrote to a local port just before it ended is still to be delivered.
  void Drain() override {
    resolver_.reset();
    std::erase_if(ports_, [](const Port& entry) { return entry.kind != Port::kLocal; });
    const absl::Time deadline = MonotonicNow() + kDrainPatience;
    for (bool busy = true; busy && MonotonicNow() < deadline;) {
      std::vector<pollfd> fds = Wanted();
      const bool pending = relays_pending_.size() + outbox_.size() != 0;
      if (!PollUntil(fds, pending ? deadline : absl::InfinitePast()).ok()) break;
      busy = pending || std::any_of(fds.begin() + kFirstPort, fds.end(),
                                    [](const pollfd& fd) { return fd.revents != 0; });
      Work(fds);
    }
    draining_ = true;
    shutdown(channel_.get(), SHUT_WR);
    for (absl::Time limit = deadline;
         channel_.valid() &&
         MonotonicNow() < limit + (logging_in_ ? kLoginPatience : absl::ZeroDuration());) {
      pollfd fds[] = {{channel_.get(), POLLIN}};
      const bool extended = logging_in_;
      if (PollUntil(fds, MonotonicNow() + absl::Milliseconds(50)).ok() && fds[0].revents != 0)
        Read();
      // Its last records follow.
      if (extended && !logging_in_)
        limit = std::min(MonotonicNow() + kDrainPatience, deadline + kLoginPatience);
    }
    if (!channel_.valid()) return;
    proxy_.End();
    Settle();
    Deny(proxy::Reason_Name(proxy::PROXY_UNAVAILABLE),
         "a connection was reset, because its other end had not read the last of it 2 s after the "
         "sandbox ended. Wait for the answer before exiting.",
         "", 0);
  }

 private:
  struct Port {
    enum Kind { kProxy, kLocal, kPublished };
    UniqueFd listener;
    Kind kind;
    int port;  // In the sandbox.
  };

  const policy::Profile& profile() const { return plan_->access.profile; }

  void TakeNews() {
    Network::News news = network_.TakeNews();
    for (Network::Listener& listener : news.listeners) {
      ports_.push_back({std::move(listener.socket), Port::kPublished, listener.port});
    }
    // With the old values it must not go on.
    if (news.settings && channel_.valid() && !Configure().ok()) Lose();
  }

  // No proxy goes by earlier rules any more.
  void Settle() {
    receipt_.Reset();
    receipt_due_ = absl::InfiniteFuture();
    term_.reset();
  }

  absl::Status Configure(SharedFd receipt = nullptr) {
    ASSIGN_OR_RETURN(UniqueFd settings, network_.SettingsFile(*plan_));
    std::vector<SharedFd> fds = {Share(std::move(settings))};
    if (receipt != nullptr) fds.push_back(std::move(receipt));
    proxy::ToProxy message;
    message.mutable_configure();
    outbox_.Add(message.SerializeAsString(), std::move(fds));
    return absl::OkStatus();
  }

  absl::Status StartProxy() {
    ASSIGN_OR_RETURN(auto ends, SocketPair());
    // A frame this small arrives whole, so half of one is an error and not a reason to wait.
    RETURN_IF_ERROR(SetNonBlocking(ends.first.get(), true));
    ASSIGN_OR_RETURN(proxy_, context_.setup.start_helper("spawnd-proxy", {ends.second.get()}));
    RETURN_IF_ERROR(Configure());
    channel_ = std::move(ends.first);
    return absl::OkStatus();
  }

  // Its connections end with it. The next one gets a new proxy.
  void Lose() {
    const bool finished = proxy_.End() == 0;
    channel_.Reset();
    outbox_ = {};
    Settle();
    ++generation_;
    logging_in_ = false;
    if (std::exchange(resolving_, false)) DropQuery();
    if (!draining_ || !finished) Unavailable("ended, with its connections");
  }

  void Post(const proxy::ToProxy& message, std::vector<SharedFd> fds) {
    if (const absl::Status started = channel_.valid() ? absl::OkStatus() : StartProxy();
        !started.ok()) {
      return Unavailable(absl::StrCat("cannot start: ", started.message()));
    }
    outbox_.Add(message.SerializeAsString(), std::move(fds));
  }

  // At the first query, which the proxy reads.
  void StartResolving() {
    if (const absl::Status ready = redirect_.Apply(profile(), /*needed=*/true); !ready.ok()) {
      resolver_.reset();  // So that look-ups fail at once.
      return Deny("DNS_UNAVAILABLE",
                  absl::StrCat("no name resolves in this sandbox, since its connections cannot be "
                               "redirected (",
                               ready.message(),
                               "). Have the program use HTTPS_PROXY (for Node, set "
                               "NODE_USE_ENV_PROXY=1), or let the kernel load nft_redir."),
                  "", 0);
    }
    proxy::ToProxy message;
    message.mutable_resolver();
    Post(message, {resolver_});
    resolving_ = channel_.valid();
    if (!resolving_) DropQuery();
  }

  // Or a proxy that cannot run would be started for it without end.
  void DropQuery() const {
    if (resolver_) recv(resolver_->get(), nullptr, 0, MSG_DONTWAIT);
  }

  void Accept(const Port& entry) {
    const auto accepted =
        std::make_shared<UniqueFd>(AcceptOrPause(entry.listener.get(), SOCK_NONBLOCK));
    if (!accepted->valid()) return;
    if (entry.kind == Port::kProxy) {
      proxy::ToProxy message;
      message.mutable_client();
      return Post(message, {accepted});
    }
    const bool inward = entry.kind == Port::kPublished;
    if ((inward && !Serves(*accepted, entry.port)) || !IsStillOpen(entry)) return Reset(*accepted);
    const auto pending = relays_pending_.emplace(entry.kind, entry.port);
    dials_.Add(
        [inward, port = entry.port, source = source_, plan = plan_,
         &config = context_.setup.config](const Event& given_up) {
          if (inward) return source->Connect(port, given_up);
          const auto make = [&](int family) { return SocketOf(*plan, config, family); };
          return ConnectTcp({"127.0.0.1", "::1"}, port, make, given_up);
        },
        [this, inward, port = entry.port, accepted, pending](absl::StatusOr<UniqueFd> dialled) {
          relays_pending_.erase(pending);
          if (!dialled.ok()) return Reset(*accepted);
          std::vector<SharedFd> ends = {accepted, Share(*std::move(dialled))};
          if (inward) std::swap(ends[0], ends[1]);
          proxy::ToProxy message;
          message.mutable_relay()->set_port(port);
          message.mutable_relay()->set_published(inward);
          Post(message, std::move(ends));
        });
  }

  bool IsStillOpen(const Port& entry) {
    const bool local = entry.kind == Port::kLocal;
    if (local ? absl::c_linear_search(profile().network.local_ports, entry.port)
              : policy::MayPublish(profile().network, entry.port)) {
      return true;
    }
    Deny(std::string(reason::kPortNotAllowed.name),
         absl::StrCat("profile ", Quoted(profile().name), " no longer has port ", entry.port,
                      ". Add it to its network.", local ? "local_ports." : "publish."),
         "", 0);
    return false;
  }

  bool Serves(const UniqueFd& connection, int port) {
    if (profile().network.publish_to == "all") return true;
    const absl::StatusOr<uid_t> owner = OwnerOfPeer(connection.get());
    if (owner.ok() && (*owner == 0 || *owner == plan_->access.caller.uid)) return true;
    // Each is told once, or a stranger could crowd the worker's own denials out of the log.
    if (std::exchange(strangers_of_, context_.record.id) != context_.record.id) strangers_.clear();
    const std::string who = owner.ok()
                                ? absl::StrCat("uid ", *owner)
                                : absl::StrCat("an unknown user (", owner.status().message(), ")");
    if (strangers_.size() < kMaxStrangers && strangers_.insert(who).second) {
      Deny("PEER_NOT_ALLOWED",
           absl::StrCat("profile ", Quoted(profile().name), " publishes port ", port,
                        " to its caller and root, so a connection from ", who,
                        " was reset. To serve every user, set network.publish_to = \"all\"."),
           "", 0);
    }
    return false;
  }

  // The nearest thing to "connection refused" that is left after accepting.
  static void Reset(UniqueFd& connection) {
    const linger at_once = {.l_onoff = 1, .l_linger = 0};
    setsockopt(connection.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    connection.Reset();
  }

  void Read() {
    const auto said = ReceiveMessage<proxy::FromProxy>(channel_.get(), kMaxFrameBytes);
    if (said.ok() && said->has_dial()) return Dial(said->dial());
    if (said.ok() && said->has_refresh()) return Refresh(said->refresh());
    if (said.ok() && said->has_record()) return Record(said->record());
    if (said.ok() && said->has_logging_in()) {
      logging_in_ =
          said->logging_in() && policy::HasPlaceholders(context_.record.plan->access.profile);
      return;
    }
    if (!said.ok() || !said->has_denial() || !proxy::Reason_IsValid(said->denial().reason())) {
      return Lose();
    }
    const proxy::FromProxy::Denial& denial = said->denial();
    const std::string why = proxy::Reason_Name(denial.reason());
    Deny(why,
         context_.version->Advise(
             why, absl::StrCat("profile ", Quoted(profile().name), ": ", denial.message())),
         denial.host(), denial.port(), denial.secret());
  }

  void Record(const proxy::FromProxy::Record& told) {
    const auto safe = [this](const std::string& text) { return Safe(text, kMaxMessageBytes); };
    audit::Traffic traffic = {.name = safe(told.name()),
                              .id = safe(told.audit_id()),
                              .source = safe(told.source()),
                              .host = Safe(told.host(), kMaxHostBytes),
                              .port = told.port(),
                              .method = safe(told.method()),
                              .path = safe(told.path()),
                              .status = told.status(),
                              .count = told.count(),
                              .bytes_sent = told.bytes_sent(),
                              .bytes_received = told.bytes_received(),
                              .since = absl::FromUnixMillis(told.since_unix_millis()),
                              .first = told.id() != 0};
    for (const std::string& ref : told.refs()) traffic.refs.push_back(safe(ref));
    const absl::Status written = context_.setup.audit.Carried(context_.record, traffic);
    if (!traffic.first) return;
    proxy::ToProxy message;
    message.mutable_recorded()->set_id(told.id());
    message.mutable_recorded()->set_failure(std::string(written.message()));
    outbox_.Add(message.SerializeAsString());
  }

  void Refresh(const proxy::FromProxy::Refresh& request) {
    if (draining_) return;
    const std::string& name = request.name();
    proxy::ToProxy message;
    message.set_refreshed(name);
    if (policy::IsPlaceholder(profile(), name) && profile().secrets.at(name).token_url) {
      std::vector<SharedFd> fds;
      auto file = OpenLogin(context_.setup.config, plan_->access, name);
      if (file.ok()) fds.push_back(Share(*std::move(file)));
      return outbox_.Add(message.SerializeAsString(), std::move(fds));
    }
    const auto done = [this, message, generation = generation_] {
      TakeNews();
      if (generation == generation_) outbox_.Add(message.SerializeAsString());
    };
    using enum Refresher::Doubt;
    refresher_.Refresh(name,
                       request.rejected()   ? kRejected
                       : request.expiring() ? kExpiring
                                            : kNone,
                       dials_, done);
  }

  void Dial(const proxy::FromProxy::Dial& request) {
    if (draining_) return;
    const std::string host = request.host().substr(0, kMaxHostBytes);
    const int port = std::min<uint32_t>(request.port(), UINT16_MAX + 1);
    // What it was judged by, so that the proxy can tell when that no longer holds.
    const auto route = std::make_shared<proxy::ToProxy::Dialled>();
    route->set_id(request.id());
    route->set_host(policy::CanonicalHost(host).value_or(host));
    if (profile().network.upstream && !IsLocalPort(profile(), route->host(), port)) {
      route->set_upstream(policy::ToText(*profile().network.upstream));
    }
    const auto answer = [this, route, port,
                         generation = generation_](absl::StatusOr<UniqueFd> dialled) {
      if (generation == generation_) Answer(*route, port, std::move(dialled));
    };
    // First, so that nobody is asked about a host that the run has given up.
    if (const auto kept = policy::CheckReach(plan_->access, route->host(), port); !kept.ok())
      return answer(kept);
    auto plan = plan_;
    if (request.has_use() || policy::NeedsApproval(profile(), route->host(), port)) {
      if (!IsApproved(request, *route, port)) return;
      if (request.has_use()) return answer(UniqueFd());
      route->set_approved(true);
      const auto opened =
          std::make_shared<policy::SpawnPlan>(policy::SpawnPlan{.access = plan_->access});
      opened->access.profile = policy::WithApproved(profile(), route->host());
      plan = opened;
    }
    route->set_http_only(IsOnlyForHttp(plan->access.profile, route->host(), port));
    // A refusal needs no thread.
    if (const auto judged = JudgeDestination(plan->access.profile, host, port); !judged.ok()) {
      return answer(judged.status());
    }
    if (request.judge_only()) return answer(UniqueFd());
    dials_.Add(
        [host, port, route, plan, &config = context_.setup.config](const Event& given_up) {
          const auto make = [&](int family) { return SocketOf(*plan, config, family); };
          const auto dial = [&](const policy::Strings& addresses, int to) {
            for (const std::string& address : addresses) {
              policy::IsPublicAddress(address) ? route->add_public_addresses(address)
                                               : route->add_special_addresses(address);
            }
            route->set_needs_own_entry(
                !IsOnlyByAnyName(plan->access.profile, route->host(), port) &&
                (!route->upstream().empty() ||
                 absl::c_any_of(route->public_addresses(), IsOwnAddress)));
            return ConnectTcp(addresses, to, make, given_up);
          };
          return DialOut(plan->access.profile, host, port, LookUp, dial);
        },
        answer);
  }

  // If not, the proxy has been told to wait, or why it cannot. It does the waiting.
  bool IsApproved(const proxy::FromProxy::Dial& request, proxy::ToProxy::Dialled answer, int port) {
    const auto show = [this](const std::string& text) {
      return ForApprover(context_.secrets, text);
    };
    const proxy::FromProxy::Use& use = request.use();
    Question question = {
        .record = context_.record,
        .secrets = context_.secrets,
        .bound = absl::StrCat(port, " ", answer.host(), " ", use.SerializeAsString())};
    SpawnRecord& record = question.record;
    v1::Approval& shown = question.shown;
    shown.set_kind(request.has_use() ? "request" : "host");
    shown.set_sandbox_id(record.sandbox_id.empty() ? record.id : record.sandbox_id);
    shown.set_host(show(answer.host()));
    shown.set_port(port);
    if (request.has_use()) {
      // For the record: a reload may have brought the secret.
      const policy::SpawnPlan& own = *context_.record.plan;
      record.plan =
          std::make_shared<policy::SpawnPlan>(policy::SpawnPlan{.access = plan_->access,
                                                                .argv = own.argv,
                                                                .sandbox = own.sandbox,
                                                                .workspace = own.workspace,
                                                                .cwd = own.cwd});
      shown.set_secret(use.secret());
      shown.set_method(show(use.method()));
      shown.set_path(show(use.path()));
    }
    for (const std::string& detail : use.details()) shown.add_details(show(detail));
    for (const proxy::FromProxy::Use::Ref& ref : use.refs()) {
      v1::Approval::Ref& added = *shown.add_refs();
      added.set_name(show(ref.name()));
      added.set_old_id(show(ref.old_id()));
      added.set_new_id(show(ref.new_id()));
    }
    if (answered_ == nullptr) answered_ = std::make_shared<Event>();
    // The proxy has yet to hear of a reload that took the secret away.
    absl::StatusOr<v1::Approval> state = v1::Approval();
    if (!request.has_use() || profile().secrets.contains(use.secret()))
      state = context_.setup.approvals.Ask(question, answered_);
    if (state.ok() && !state->outcome().empty()) return true;
    answer.set_status(403);
    if (state.ok()) {
      answer.set_waits_for(state->id());
      if (told_.size() > kMaxPending) told_.clear();
      if (!state->id().empty() && told_.insert(record.id + state->id()).second) {
        v1::SpawnEvent event;
        event.mutable_notice()->set_reason("APPROVAL_WAITING");
        event.mutable_notice()->set_message("a " + shown.kind() +
                                            " needs approval, and waits 2 minutes for it. "
                                            "An approver can run: spawnctl approve " +
                                            state->id());
        context_.tell(event);
      }
    } else {
      answer.set_message(std::string(state.status().message()));
      Deny(ReasonOf(state.status()), answer.message(), answer.host(), port, use.secret());
    }
    proxy::ToProxy message;
    *message.mutable_dialled() = std::move(answer);
    outbox_.Add(message.SerializeAsString());
    return false;
  }

  void Answer(const proxy::ToProxy::Dialled& route, int port, absl::StatusOr<UniqueFd> dialled) {
    const std::string& host = route.host();
    const absl::Status status = dialled.status();
    proxy::ToProxy message;
    std::vector<SharedFd> fds;
    proxy::ToProxy::Dialled& answer = *message.mutable_dialled() = route;
    if (status.ok()) {
      if (dialled->valid()) fds.push_back(Share(*std::move(dialled)));
    } else if (absl::IsPermissionDenied(status)) {
      answer.set_status(403);
      answer.set_message(context_.version->Advise(ReasonOf(status), status.message()));
      Deny(ReasonOf(status), answer.message(), host, port, /*secret=*/"",
           std::string(status.GetPayload(kRefusedAddress).value_or(absl::Cord())));
    } else {
      answer.set_status(absl::IsDeadlineExceeded(status) ? 504 : 502);
      answer.set_message(absl::StrCat("profile ", Quoted(profile().name), " cannot reach ",
                                      policy::HostRule{host, false, port}.ToString(), ": ",
                                      status.message(), "."));
    }
    outbox_.Add(message.SerializeAsString(), std::move(fds));
  }

  void Unavailable(absl::string_view why) {
    Deny(proxy::Reason_Name(proxy::PROXY_UNAVAILABLE),
         absl::StrCat("the sandbox's proxy ", why, ". Try again."), "", 0);
  }

  std::string Safe(absl::string_view text, size_t limit) const {
    return Printable(context_.secrets->Blank(std::string(text)).substr(0, limit));
  }

  void Deny(const std::string& reason, absl::string_view message, const std::string& host,
            uint32_t port, const std::string& secret = "", const std::string& address = "") {
    v1::Denied denied;
    denied.set_capability("network");
    denied.set_reason(reason);
    denied.set_message(Safe(message, kMaxMessageBytes));
    AuditLog::Details details;
    if (!host.empty()) {
      details = {{"remote_host", Safe(host, kMaxHostBytes)}, {"remote_port", absl::StrCat(port)}};
      // A look-up has no port.
      denied.set_quiet(policy::IsListed(profile().network.quiet, host,
                                        port == 0 ? 443 : static_cast<int>(port)));
    }
    if (profile().secrets.contains(secret)) {
      details.insert({{"name", secret},
                      {"secret", policy::SecretId(profile(), secret)},
                      {"source", policy::SourceOf(profile().secrets.at(secret))}});
    }
    if (!address.empty()) details["remote_address"] = address;
    context_.deny(denied, details);
  }

  const GateContext& context_;
  Network& network_;
  std::shared_ptr<const policy::SpawnPlan> plan_;
  std::vector<Port> ports_;
  std::shared_ptr<SocketSource> source_;
  Redirect redirect_;
  SharedFd resolver_;
  bool resolving_ = false;                   // The proxy has that socket.
  Refresher refresher_{context_, network_};  // Before `dials_`, whose end interrupts its fetches.
  Dials dials_;
  std::multiset<std::pair<Port::Kind, int>> relays_pending_;
  // Who was turned away from a published port, during the command with that id.
  std::set<std::string> strangers_;
  std::string strangers_of_;
  Process proxy_;
  UniqueFd channel_;
  Outbox outbox_;
  std::shared_ptr<Event> answered_;  // Set while the proxy may be waiting for an approval.
  std::set<std::string> told_;  // Each command's id with a question's that its caller has heard of.
  // While the proxy has yet to take new rules. It then closes the other end.
  UniqueFd receipt_;
  absl::Time receipt_due_ = absl::InfiniteFuture();
  std::shared_ptr<const PolicyTerm> term_;
  unsigned generation_ = 0;
  bool draining_ = false;
  bool logging_in_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Gate>> MakeNetworkGate(const GateContext& context, Network& network,
                                                      TakeListener take_listener) {
  auto gate = std::make_unique<NetworkGate>(context, network);
  RETURN_IF_ERROR(gate->Listen(take_listener));
  return gate;
}

}  // namespace spawnd::broker
