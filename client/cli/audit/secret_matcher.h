#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "audit/writer/record.h"
#include "policy/review/holdings.h"
#include "policy/review/routes/granted_files.h"

namespace spawnd::cli {

// Tells which records are of the secrets that some words name. As for `who-can`, a secret with the
// same source counts under any name. First it learns what the logs have, and then it settles.
class SecretMatcher {
 public:
  explicit SecretMatcher(const std::vector<std::string>& words);

  // From a spawn, or a `policy` record and its archive. `path` is the record's file.
  absl::Status Learn(const std::string& path, const audit::Record& record);
  void Settle();

  bool Matches(const audit::Value& fields);

  // Fails if one of the words has named nothing.
  absl::Status CheckKnown() const;

 private:
  using Names = std::set<std::string>;

  // A secret or a key, as one policy or record has it.
  struct Held {
    Names names;       // Whatever may stand for it.
    Names identities;  // To ask for it is to ask for whatever has one of these as a name.
    std::string source;
    auto operator<=>(const Held&) const = default;
  };

  struct Asked {
    std::string word;
    Names spellings;
    bool known = false;
  };

  // A policy's hash, a profile and a secret's name.
  using Slot = std::array<std::string, 3>;

  absl::Status LearnPolicy(const std::string& directory, const audit::Record& record);
  void LearnProfile(const std::string& hash, const policy::Review& review,
                    const policy::Access& access);
  void LearnFile(const std::string& hash, const policy::Access& access,
                 policy::GrantedFiles& granted, const std::string& word, const std::string& path);
  void AddUnrecorded(const Slot& slot, const Names& names);
  Held SecretOf(const policy::SecretSource& secret, const policy::Holding& holding);
  Held KeyAt(const std::string& path);
  std::vector<Held> HeldIn(const audit::Value& fields);
  bool IsAsked(const Held& held);
  bool IsWanted(const Slot& slot) const;
  bool IsInWorkspace(const audit::Value& fields);
  bool HadUnrecorded(const audit::Value& fields) const;
  void Spell(Asked& asked, const std::string& path);
  void AddFile(Names& names, const std::string& path);
  // These two look at this machine's files as they are now.
  const std::string& Real(const std::string& path);
  const Names& FingerprintsOf(const std::string& key);

  std::vector<Asked> asked_;
  std::set<Held> held_;
  std::map<Slot, const Held*> slots_;
  // What a spawn's record leaves out, by the name that --only-secret keeps it under. With no name,
  // that option cannot take it away.
  std::map<Slot, Names> unrecorded_;
  // The paths that were asked for, by their words, that a profile's workspace could hold.
  std::map<Slot, std::map<std::string, std::string>> in_workspaces_;
  Names policies_;    // Those that it has learnt.
  Names incomplete_;  // The directories that lack an archive.
  Names wanted_;
  Names wanted_sources_;
  std::map<std::string, std::string> real_;
  std::map<std::string, Names> fingerprints_;
};

}  // namespace spawnd::cli
