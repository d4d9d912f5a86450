#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/model/policy.h"

// What the broker itself does to load a policy. The parser, in ../parse, runs in spawnd-policy.
namespace spawnd::policy {

inline constexpr size_t kMaxProfileNameBytes = 64;

// A name becomes /home/NAME and the name of a directory on the host.
bool IsProfileName(const std::string& name);

// One thing wrong with a policy. The message names the cause and the fix, and quotes no value that
// could be a secret.
struct Problem {
  std::string file;
  int line = 0;  // 0 if the whole file is at fault.
  int column = 0;
  std::string message;

  // "FILE:LINE:COLUMN: MESSAGE".
  std::string ToString() const;
};

// Sorts them. If there are any, it returns an INVALID_POLICY refusal that lists the first few.
absl::Status Verdict(std::vector<Problem>& problems);

using NameOrId = std::variant<std::string, uint32_t>;

// All that the parser learns of the machine.
class PolicyInputs {
 public:
  virtual ~PolicyInputs() = default;

  // Nothing if the file cannot be used, which is then reported.
  virtual std::optional<std::string> Read(const std::string& path) = 0;
  // The sorted paths that the absolute `pattern` matches. Its first `literal` bytes name a
  // directory, whatever characters they hold. With no wildcard after them, the path itself.
  virtual Strings Match(const std::string& pattern, size_t literal) = 0;
  virtual std::optional<Account> User(const NameOrId& user) = 0;
  virtual std::optional<gid_t> Group(const std::string& name) = 0;
};

// What spawnd-policy says next. Each but the last is answered as PolicyInputs would.
enum class ParserAsks : uint8_t { kRead, kMatch, kUser, kUserId, kGroup, kDone };

// Has the spawnd-policy at `parser` parse the policy at `path`. The files are opened here, and may
// belong to `owner` or root alone, whatever it says. A `system` broker can honour run_as.
absl::StatusOr<Policy> LoadThrough(int parser, const std::string& path, const Account& owner,
                                   bool system);

// Whether loading `loaded` again would read other files or other text. It parses nothing.
bool FilesHaveChanged(const Policy& loaded);

// An error, with the fix, if anyone but root could change the absolute `path` or where it leads.
absl::Status CheckOnlyRootCanChange(const std::string& path);

inline constexpr char kCeilingPath[] = "/etc/spawnd/ceiling.toml";
// Among a ceiling's secrets: any other, as a placeholder for these hosts.
inline constexpr char kAnySecret[] = "*";

// Root's bound on every profile of the machine: see docs/ceiling.md.
struct Ceiling {
  std::string text;
  Profile profile;  // What it writes, and the modes that this needs.
  // The rows of the table of keys that it bounds, each with the written key that does so.
  std::map<std::string, std::string> bounds;
  std::string not_remote;  // A key that the ssh backend would get around, or "".
  std::string not_nested;  // The same for @nested.
  bool system_only = false;
};

// The text of this machine's, which only root may be able to change. If there is nothing, and
// nothing was added to `problems`, the machine has none.
std::optional<std::string> ReadCeiling(std::vector<Problem>& problems);

// As Verdict(), with the reason INVALID_CEILING.
absl::Status CeilingVerdict(std::vector<Problem> problems);

// Has the spawnd-policy at `parser` parse that text.
absl::StatusOr<Ceiling> ParseCeilingThrough(int parser, const std::string& text);

inline constexpr char kBuiltinProfile[] = "builtin";

// For a user with no policy file: one profile with the current project, a private home, and no
// secrets, agent or network.
Policy BuiltinPolicy();

}  // namespace spawnd::policy
