#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/model/parse/load.h"
#include "policy/plan/ceiling/excesses.h"
#include "policy/plan/plan.h"
#include "policy/review/checks/ceiling.h"

namespace spawnd::policy {

struct ReviewOptions {
  // No user, home or source need exist, and none is looked at.
  bool offline = false;
  bool system = false;
  // The caller, by name or number, who is also a per-user broker's owner. Empty: this process's.
  std::string user;
  std::optional<Strings> groups;  // Unset: those of `user`.
  std::string home;               // Empty: that of `user`.
  std::string state_dir;          // Empty: the usual one.
  std::string ceiling;            // A file. Empty: this machine's, or offline none.
  // As in LoadOptions.
  std::string directory;
  const std::vector<SourceFile>* files = nullptr;
};

// A policy, and the broker and caller that it is judged for. It runs no command, and keeps no
// secret. For one thread.
class Review {
 public:
  // `path` is absolute. An invalid policy is an INVALID_POLICY refusal, and `problems` has the
  // rest.
  static absl::StatusOr<std::unique_ptr<Review>> Load(const std::string& path,
                                                      const ReviewOptions& options,
                                                      std::vector<Problem>* problems = nullptr);
  ~Review();

  // The same policy and broker, with these in place of its own.
  std::unique_ptr<Review> With(std::vector<CallerRule> callers,
                               std::map<std::string, Access> profiles) const;

  const std::string& path() const { return path_; }
  const Policy& policy() const { return policy_; }
  const BrokerConfig& config() const { return config_; }
  const Caller& caller() const { return caller_; }
  bool offline() const { return offline_; }

  // Every profile as the caller would get it, with "~" expanded, whether it is granted or not:
  // MayUse() says that.
  const std::map<std::string, Access>& profiles() const { return profiles_; }
  // An unknown name is a NotFound error that lists others.
  absl::StatusOr<const Access*> Find(const std::string& profile) const;

  const CeilingFile& ceiling() const { return ceiling_; }
  std::vector<Excess> Excesses(const Access& access) const;
  // The refusal that a broker would give for the ceiling's sake. Plan() does not ask.
  absl::Status CheckCeiling(const Access& access) const;

  // This machine; or offline, the imagined one.
  const Host& host() const;
  // The plan that a broker would make on host(). With no `argv`, for any command that is allowed.
  absl::StatusOr<SpawnPlan> Plan(const Access& access, Request request = {}) const;
  // The same on a machine where all that the policy names exists, with no links. It is for when a
  // source is missing here.
  absl::StatusOr<SpawnPlan> ImaginedPlan(const Access& access, Request request = {}) const;

  // The names that an env file sets. Null if it cannot be read, which is noted as skipped.
  const Strings* NamesIn(const std::string& env_file) const;
  // The fingerprints of a public key file, likewise.
  const Strings* KeysIn(const std::string& key_file) const;

  // What could not be looked at, for a person: "env file PATH: offline".
  void Skip(std::string what) const { skipped_.insert(std::move(what)); }
  const std::set<std::string>& skipped() const { return skipped_; }
  // Those of a review made With() this one take the place of its notes on files in one home.
  void TakeSkipped(const Review& other) const;

  // Where `key` of a profile was written; failing that, its table.
  Origins::Place PlaceOf(const Profile& profile, const std::string& key) const;

 private:
  Review() = default;
  absl::Status Imagine(const ReviewOptions& options);
  absl::StatusOr<SpawnPlan> PlanOn(const Host& host, const Access& access, Request request) const;

  std::string path_;
  bool offline_ = false;
  Policy policy_;
  CeilingFile ceiling_;
  BrokerConfig config_;
  Account account_;
  Caller caller_;
  std::map<std::string, Access> profiles_;
  std::unique_ptr<Host> real_;
  std::unique_ptr<Host> imagined_;
  mutable std::map<std::pair<const Host*, std::string>, ProtectedPaths> surveys_;
  mutable std::map<std::string, std::optional<Strings>> env_files_;
  mutable std::map<std::string, std::optional<Strings>> key_files_;
  mutable std::set<std::string> skipped_;
};

}  // namespace spawnd::policy
