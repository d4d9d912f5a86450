#include "broker/broker.h"

#include "broker/accept/acceptor.h"
#include "broker/config.h"
#include "policy/model/routes.h"
#include "sandbox/host/sandbox.h"

namespace spawnd::broker {
namespace {

// The broker's own socket inside a sandbox whose profile has may_spawn.
class NestedAcceptor final : public Gate {
 public:
  static absl::StatusOr<std::unique_ptr<Gate>> Open(Broker& broker, UniqueFd listener,
                                                    const Peer& worker) {
    ASSIGN_OR_RETURN(auto acceptor, Acceptor::Open(broker.sessions, listener.get(),
                                                   [worker](int) { return worker; }));
    return std::make_unique<NestedAcceptor>(broker, worker.caller.parent_id, std::move(listener),
                                            std::move(acceptor));
  }

  NestedAcceptor(Broker& broker, std::string id, UniqueFd listener,
                 std::unique_ptr<Acceptor> acceptor)
      : pool_(broker.pool),
        sandboxes_(broker.sandboxes),
        id_(std::move(id)),
        listener_(std::move(listener)),
        acceptor_(std::move(acceptor)) {}

  ~NestedAcceptor() override {
    acceptor_.reset();
    pool_.Discard([this](const policy::Caller& caller) { return caller.parent_id == id_; });
    sandboxes_.EndChildrenOf(id_);
  }

  std::vector<pollfd> Wanted() const override { return {{acceptor_->fd(), POLLIN}}; }
  absl::Time deadline() const override { return acceptor_->deadline(); }
  void Work(std::span<const pollfd>) override { acceptor_->Work(); }
  void Drain() override {}

 private:
  Pool& pool_;
  Sandboxes& sandboxes_;
  const std::string id_;
  const UniqueFd listener_;
  std::unique_ptr<Acceptor> acceptor_;
};

Sandboxes::Backends MakeBackends(const policy::BrokerConfig& config,
                                 const std::shared_ptr<LocalBackend>& local) {
  using Type = policy::Backend::Type;
  return {{Type::kLocal, local},
          {Type::kSsh, MakeSshBackend(config)},
          {Type::kContainer, MakeContainerBackend(config, local)}};
}

}  // namespace

Broker::Broker(policy::BrokerConfig broker_config, const std::string& policy_path,
               const Flags& flags, StartHelper start_helper, std::function<void(bool)> share_socket)
    : config(std::move(broker_config)),
      audit(config, flags.retention),
      policies(policy_path, config, *local, start_helper,
               [this, share = std::move(share_socket)](const LoadedPolicy& loaded) {
                 pool.Clear();
                 guards.EndIdle();
                 homes.Sweep(loaded.policy());
                 audit.Loaded(*loaded.version());
                 approvals.Sweep();
                 const auto names = [](const auto& one) {
                   return !one.second.approvers.empty() && policy::AsksAnything(one.second);
                 };
                 share(config.system || loaded.policy().callers.has_value() ||
                       std::ranges::any_of(loaded.policy().profiles, names));
               }),
      pool(*local, flags.prepared),
      sandboxes({config, audit, approvals, start_helper, [this] { return policies.Term(); },
                 std::bind_front(&Projects::EnterAgain, &projects)},
                MakeBackends(config, local),
                std::bind_front(&NestedAcceptor::Open, std::ref(*this))),
      rpc_helpers(std::move(start_helper)),
      spawner{config, OwnEnvironment(), policies, registry,  pool,    sandboxes, guards,
              homes,  projects,         audit,    approvals, stopping},
      reloader{policies, registry, sandboxes, audit, !flags.is_private},
      queries{config,   policies, registry, sandboxes, guards,    pool,    local->cgroups(),
              reloader, homes,    projects, audit,     approvals, stopping},
      sessions{spawner, queries, rpc_helpers} {}

void Broker::Stop() {
  stopping.Raise();
  // The last steps need these, and something may have stopped them.
  local->launcher().Resume();
  guards.Resume();
  // First, so that each command has its grace.
  registry.Close();
  sandboxes.Close();
  guards.Close();
}

}  // namespace spawnd::broker
