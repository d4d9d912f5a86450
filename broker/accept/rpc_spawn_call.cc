#include "broker/accept/rpc_spawn_call.h"

#include "base/refusal.h"
#include "broker/accept/rpc_link.h"
#include "spawnd/v1/channel.pb.h"

namespace spawnd::broker {
namespace {

// A Spawn's descriptors go straight to the caller's channel. An Exec's go to the helper, which
// moves the bytes. A detached spawn is an Exec that the helper holds for its caller.
class RpcSpawnCall final : public SpawnCall {
 public:
  RpcSpawnCall(RpcLink& link, Requester& requester, const Peer& from, const Queries& queries,
               rpc::ToBroker& frame)
      : SpawnCall(from, requester.launching),
        link_(link),
        queries_(queries),
        channels_(requester.channels),
        number_(frame.call()),
        exec_(frame.has_exec()) {
    arrived = absl::FromUnixNanos(frame.arrived());
    if (exec_) {
      request.mutable_command()->Swap(frame.mutable_exec());
    } else {
      request.Swap(frame.mutable_spawn());
    }
  }

  ~RpcSpawnCall() override {
    room_.reset();
    // Last, since the session may end then.
    link_.Forget(number_);
  }

  absl::Status CheckDeliverable() const override {
    if (!exec_) return channels_.Check(request.channel_id());
    // A worker's child ends with that worker in any case.
    if (request.command().detach() && queries_.config.is_private && peer.caller.parent == nullptr) {
      return Refuse(
          reason::kInvalidRequest,
          "a detached spawn needs a broker that outlives its caller, and none is running. Start "
          "one with `systemctl --user enable --now spawnd.socket`, or run `spawnd`.");
    }
    if (request.command().stdio().extra_fds().empty()) return absl::OkStatus();
    return Refuse(reason::kInvalidRequest,
                  "Exec and `detach` carry no extra_fds. Use Spawn, without `detach`.");
  }

  absl::Status Reserve(const WaitContext& wait) override {
    if (exec_) return absl::OkStatus();
    // Three streams and a pidfd at most, beside the terminal and the extras.
    const v1::Stdio& stdio = request.command().stdio();
    const size_t count = 4 + (stdio.has_terminal() ? 1 : 0) + stdio.extra_fds_size();
    ASSIGN_OR_RETURN(room_, channels_.Reserve(request.channel_id(), count, wait));
    return absl::OkStatus();
  }

  absl::Status Start(v1::Started started, sandbox::Worker worker) override {
    rpc::ToHelper frame;
    std::vector<SharedFd> fds;
    started.set_terminal(worker.terminal.valid());
    if (request.command().detach()) {
      queries_.registry.With(started.spawn_id(), [&](const SpawnRecord& record, Supervisor&) {
        *frame.mutable_info() = queries_.Show(peer.caller, record, peer.secrets);
      });
    }
    if (exec_) {
      const auto attach = [&fds](UniqueFd& fd) {
        const bool present = fd.valid();
        if (present) fds.push_back(Share(std::move(fd)));
        return present;
      };
      frame.mutable_streams()->set_input(attach(worker.input));
      frame.mutable_streams()->set_output(attach(worker.output));
      frame.mutable_streams()->set_error(attach(worker.error));
      frame.mutable_streams()->set_terminal(attach(worker.terminal));
      if (!fds.empty()) undelivered_ = fds.front();
      link_.NoteSpawn(number_, started.spawn_id());
    } else {
      RETURN_IF_ERROR(SendToChannel(started.spawn_id(), std::exchange(worker, {})));
    }
    v1::SpawnEvent event;
    *event.mutable_started() = std::move(started);
    Post(frame, event, std::move(fds));
    return absl::OkStatus();
  }

  void AwaitDelivery(const WaitContext& wait) override {
    if (exec_) link_.NoteEnd();
    while (!undelivered_.expired() && wait.Poll({}, absl::Milliseconds(20)).ok()) {
    }
  }

  void Tell(const v1::SpawnEvent& event) override {
    rpc::ToHelper frame;
    frame.set_droppable(true);
    Post(frame, event, {});
  }

  void Notify(const v1::Notice& notice) override {
    rpc::ToHelper frame;
    v1::SpawnEvent event;
    *event.mutable_notice() = notice;
    Post(frame, event, {});
  }

  void ReportWaiting(const v1::Approval& asked) override {
    rpc::ToHelper frame;
    frame.set_waiting(true);
    v1::SpawnEvent event;
    *event.mutable_waiting() = asked;
    Post(frame, event, {});
  }

  void Abandon(const absl::Status& why) override { link_.Finish(number_, why, nullptr); }

  void Finish(const absl::StatusOr<v1::Exited>& outcome) override {
    room_.reset();
    v1::SpawnEvent event;
    if (outcome.ok()) *event.mutable_exited() = *outcome;
    link_.Finish(number_, outcome.status(), outcome.ok() ? &event : nullptr);
  }

 private:
  void Post(rpc::ToHelper& frame, const v1::SpawnEvent& event, std::vector<SharedFd> fds) {
    frame.set_call(number_);
    frame.set_reply(event.SerializeAsString());
    link_.Post(frame, std::move(fds));
  }

  absl::Status SendToChannel(const std::string& spawn_id, const sandbox::Worker& worker) {
    v1::ChannelMessage message;
    message.mutable_descriptors()->set_spawn_id(spawn_id);
    std::vector<int> fds;
    const auto add = [&](v1::Descriptor::Role role, const UniqueFd& fd, int number = 0) {
      if (!fd.valid()) return;
      v1::Descriptor& descriptor = *message.mutable_descriptors()->add_descriptors();
      descriptor.set_role(role);
      descriptor.set_worker_fd(number);
      fds.push_back(fd.get());
    };
    add(v1::Descriptor::ROLE_STDIN, worker.input);
    add(v1::Descriptor::ROLE_STDOUT, worker.output);
    add(v1::Descriptor::ROLE_STDERR, worker.error);
    add(v1::Descriptor::ROLE_TERMINAL, worker.terminal);
    for (const auto& [number, fd] : worker.extra) add(v1::Descriptor::ROLE_EXTRA, fd, number);
    add(v1::Descriptor::ROLE_PIDFD, worker.pidfd);
    return std::exchange(room_, nullptr)->Send(message.SerializeAsString(), fds);
  }

  RpcLink& link_;
  const Queries& queries_;
  Channels& channels_;
  const uint64_t number_;
  const bool exec_;
  std::weak_ptr<const UniqueFd> undelivered_;  // Lasts while its frame is in the link's outbox.
  std::unique_ptr<InFlightFdQuota::Reservation> room_;
};

}  // namespace

std::shared_ptr<SpawnCall> MakeSpawnCall(RpcLink& link, Requester& requester, const Peer& peer,
                                         const Queries& queries, rpc::ToBroker& frame) {
  return std::make_shared<RpcSpawnCall>(link, requester, peer, queries, frame);
}

}  // namespace spawnd::broker
