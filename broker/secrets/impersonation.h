#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/accounts.h"
#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"

// A system broker is root, and must not lend root's rights to a caller.
namespace spawnd::broker {

// Keeps only the capabilities to change ids and to give a home away, for good. Call it before there
// are other threads.
absl::Status DropSystemPrivileges();

// Runs `action` with this thread's effective ids and groups set to the account's. A per-user broker
// has only its own, and runs it as it is. If they cannot be set, `action` does not run.
absl::Status ActAs(const Account& account, const policy::BrokerConfig& config,
                   absl::FunctionRef<void()> action);

// The machine as the broker, the caller and the worker of one spawn each see it.
class Impersonation {
 public:
  // The arguments must outlive this. `host` is the machine with the calling thread's rights.
  Impersonation(const policy::Access& access, const policy::BrokerConfig& config,
                const policy::Host& host = policy::LocalHost())
      : host_(host),
        caller_(access.requester, config, host),
        worker_(access.worker, config, host) {}

  policy::Views views() const { return {host_, caller_, worker_}; }

 private:
  class HostAs : public policy::Host {
   public:
    HostAs(const Account& account, const policy::BrokerConfig& config, const policy::Host& host)
        : account_(account), config_(config), host_(host) {}

    policy::Resolved Resolve(const std::string& path) const override;
    absl::StatusOr<std::string> Read(const std::string& path, size_t limit) const override;
    absl::StatusOr<std::vector<std::string>> List(const std::string& path) const override;
    bool MayBrowse(const std::string& path) const override;

   private:
    const Account& account_;
    const policy::BrokerConfig& config_;
    const policy::Host& host_;
  };

  const policy::Host& host_;
  const HostAs caller_;
  const HostAs worker_;
};

}  // namespace spawnd::broker
