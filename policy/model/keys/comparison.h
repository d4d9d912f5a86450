#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "policy/model/keys/key.h"

// The one comparison of access: is this profile no wider than that? `diff` asks it each way round,
// and revocation asks it of what a running spawn holds. In doubt, a profile is wider.
namespace spawnd::policy {

// A profile with "~" expanded and each grant's `to` absolute, and who its workers run as.
struct Granted {
  const Profile& profile;
  const Account& worker;
};

// Where a host path leads, with links followed.
using RealPath = absl::FunctionRef<std::string(const std::string&)>;

// Something that one profile gives and another does not. Neither text shows a secret.
struct Gain {
  const Key* row;
  std::string key;     // The one to point at, which may be an entry of the row or its neighbour.
  std::string gained;  // "may now ...".
  std::string lost;    // The same change in reverse. Empty if that does not narrow.
};

// What `b` gives and `a` does not, by the rows that are `wanted`. If nothing, `b` is no wider.
std::vector<Gain> GainsOver(Granted a, Granted b, RealPath real,
                            absl::FunctionRef<bool(const Key&)> wanted);

// What a row's comparator sees, and reports to.
class Comparison {
 public:
  // Something that `b` may do and `a` may not.
  template <typename... Words>
  void May(const Words&... words) {
    Report(absl::StrCat("may now ", words...), absl::StrCat("may no longer ", words...));
  }

  // A restriction that `a` has and `b` has not.
  template <typename... Words>
  void Lifts(const Words&... words) {
    Report(absl::StrCat("no longer ", words...), absl::StrCat("now ", words...));
  }

  // A change that cannot be ranked, so that it widens in both directions.
  template <typename... Words>
  void Differs(const Words&... words) {
    Report(absl::StrCat(words...), "");
  }

  void Report(std::string gained, std::string lost) {
    gains.push_back({&slot.key, slot.Name(), std::move(gained), std::move(lost)});
  }

  // Has the latest report point at another key than the row's.
  void PointLastAt(std::string key) { gains.back().key = std::move(key); }

  const Profile& a;
  const Profile& b;
  const Account& worker_a;
  const Account& worker_b;
  RealPath real;
  const Slot& slot;  // Of `b`.
  std::vector<Gain>& gains;
};

// Whether `path` is or lies below one of `directories`, as text.
bool CoversPath(const Strings& directories, const std::string& path);

// The patterns of the variables that only the profile's own sources may supply.
Strings OwnNames(const Profile& profile);

// A directory or file of the host, in a sandbox.
struct Bind {
  std::string target;
  std::string source;
  std::string key;  // Empty for /usr and /etc.
  bool writable = false;
  bool public_only = false;
};
using Binds = std::map<std::string, Bind>;  // By target.

// As a plan has them when there is no workspace.
Binds BindsOf(Granted granted, RealPath real);

// What is seen at `target`.
std::optional<Bind> SeenAt(const Binds& binds, const std::string& target);

// Whether `is` shows something that `was` does not, or lets more be done to it.
bool ShowsMore(const std::optional<Bind>& was, const std::optional<Bind>& is);

}  // namespace spawnd::policy
