#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "policy/requests/url.h"

namespace spawnd::requests {

using Strings = std::vector<std::string>;

// Beside HTTP's methods, a rule may name these.
inline constexpr char kGraphqlQuery[] = "GRAPHQL-QUERY";
inline constexpr char kWebSocket[] = "WEBSOCKET";

// A secret's rules, as the parser leaves them.
struct Rules {
  std::optional<Strings> requests;                     // METHOD HOST[:PORT]/PATH
  std::optional<Strings> fetch;                        // HOST[:PORT]/REPOSITORY
  std::optional<std::map<std::string, Strings>> push;  // Patterns of refs, by repository.
};

struct Request {
  std::string method;  // kWebSocket for a GET that asks for one.
  std::string host;    // In lower case, with no brackets or final dot.
  int port = 443;
  std::string target;
};

// What a request's first line decides.
struct Verdict {
  // From the narrowest to the widest.
  enum Kind {
    kRefused,
    kPush,      // Allowed if its refs are.
    kLfsBatch,  // Allowed if its operation is.
    kGraphql,   // Allowed if it holds only queries.
    kAllowed,
  };
  Kind kind = kRefused;
  std::string key;  // The one that decides, below the secret's table, or "".
  // Unless it is allowed outright: the cause, which follows "may not be used ", and the entry that
  // `key` would need. No entry can allow a request that has none here.
  std::string why;
  std::string entry;
  std::string rule;         // The entry that allows it.
  bool any_method = false;  // So that a body which names another changes nothing.
};

// A branch's name gets "refs/heads/".
std::string FullRef(const std::string& pattern);

// What one secret may be used for. With no rules, that is anything.
class Scope {
 public:
  explicit Scope(const Rules& rules);

  bool limited() const { return limited_; }

  Verdict Judge(const Request& request) const;
  // For a request of the kind kPush. `ref` is a full name.
  Verdict JudgeRef(const Request& request, const std::string& ref) const;
  // Those of many that it would refuse, with the path read only once.
  std::set<std::string> RefusedRefs(const Request& request, const Strings& refs) const;
  // For one of the kind kLfsBatch.
  Verdict JudgeTransfer(const Request& request, bool upload) const;

 private:
  struct Entry {
    // `place` is HOST[:PORT]/PATH.
    Entry(std::string written, absl::string_view place);
    bool Covers(const Request& request, const Reading& reading) const;

    std::string text;
    std::string method;
    std::string host;
    int port = 0;  // Any.
    std::string path;
    std::string decoded_path;
    Strings refs;
  };
  struct GitCall;

  static std::optional<GitCall> AsGitCall(const Request& request, const Reading& reading);
  Verdict JudgePath(const Request& request, const Reading& reading) const;
  Verdict JudgeRepository(const Request& request, const Reading& repository, bool push,
                          const std::string& ref) const;
  Verdict JudgeGit(const Request& request, bool push, const std::string& ref) const;

  bool limited_;
  bool has_git_;
  std::vector<Entry> requests_;
  std::vector<Entry> fetch_;
  std::vector<Entry> push_;
};

}  // namespace spawnd::requests
