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
  // What needs approval, written as `requests` and `push` are. Beside `requests`, `ask_push` is one
  // of git's rules.
  Strings ask;
  std::map<std::string, Strings> ask_push;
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
  // It needs approval. For kGraphql, unless it holds only queries. For kPush and kLfsBatch,
  // JudgeRef() and JudgeTransfer() have the last word.
  bool asks = false;
};

// A branch's name gets "refs/heads/".
std::string FullRef(const std::string& pattern);

// What one secret may be used for. With no rules, that is anything.
class Scope {
 public:
  explicit Scope(const Rules& rules);

  // Whether what no entry lists is refused.
  bool has_rules() const { return has_rules_; }
  bool limited() const { return has_rules_ || !ask_.empty() || !ask_push_.empty(); }

  Verdict Judge(const Request& request) const;
  // For a request of the kind kPush. `ref` is a full name.
  Verdict JudgeRef(const Request& request, const std::string& ref) const;
  // The same for many, with the path read only once.
  struct Refs {
    std::set<std::string> refused;
    std::set<std::string> asked;
  };
  Refs JudgeRefs(const Request& request, const Strings& refs) const;
  std::set<std::string> RefusedRefs(const Request& request, const Strings& refs) const {
    return JudgeRefs(request, refs).refused;
  }
  // For one of the kind kLfsBatch.
  Verdict JudgeTransfer(const Request& request, bool upload) const;

 private:
  struct Entry {
    // `place` is HOST[:PORT]/PATH.
    Entry(std::string written, absl::string_view place);
    bool IsAt(const Request& request) const;
    bool Covers(const Request& request, const Reading& reading) const;
    // Also where only a lenient server would take the path for one that it covers.
    bool MayCover(const Request& request, const Reading& reading) const;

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
  // For an entry that asks. With no rules, whatever it misses passes, so it is read generously.
  bool Catches(const Entry& entry, const Request& request, const Reading& reading) const;
  bool CatchesRef(const std::string& pattern, const std::string& ref) const;
  // The entry of `ask` that covers it, or null.
  const Entry* Asker(const Request& request, const Reading& reading) const;
  Verdict JudgeReading(const Request& request, const Reading& reading) const;
  Verdict JudgeCall(const Request& request, const Reading& reading, const GitCall& call) const;
  Verdict JudgePath(const Request& request, const Reading& reading) const;
  Verdict JudgeRepository(const Request& request, const Reading& repository, bool push,
                          const std::string& ref) const;
  Verdict JudgeGit(const Request& request, bool push, const std::string& ref) const;

  bool has_git_;
  bool has_rules_;
  std::vector<Entry> requests_;
  std::vector<Entry> fetch_;
  std::vector<Entry> push_;
  std::vector<Entry> ask_;
  std::vector<Entry> ask_push_;
};

}  // namespace spawnd::requests
