// spawnd-policy: parses the policy or the ceiling for the broker, once, and exits. So the parser is
// no part of the process that holds every secret, and no file can crash or swell that one. It can
// open nothing: the broker reads each file for it.

#include <unistd.h>

#include "base/confine/helper.h"
#include "policy/model/load/codec.h"
#include "policy/model/parse/ceiling.h"
#include "policy/model/parse/load.h"

namespace spawnd::policy {
namespace {

constexpr int kBrokerFd = 3;

absl::Status Say(ParserAsks asks, std::string text, uint32_t number = 0) {
  return SendValues(kBrokerFd, asks, std::move(text), number);
}

class BrokersInputs final : public PolicyInputs {
 public:
  std::optional<std::string> Read(const std::string& path) override {
    return Ask<std::optional<std::string>>(ParserAsks::kRead, path);
  }
  Strings Match(const std::string& pattern, size_t literal) override {
    return Ask<Strings>(ParserAsks::kMatch, pattern, literal);
  }
  std::optional<Account> User(const NameOrId& user) override {
    const std::string* name = std::get_if<std::string>(&user);
    return name != nullptr
               ? Ask<std::optional<Account>>(ParserAsks::kUser, *name)
               : Ask<std::optional<Account>>(ParserAsks::kUserId, "", std::get<uint32_t>(user));
  }
  std::optional<gid_t> Group(const std::string& name) override {
    return Ask<std::optional<gid_t>>(ParserAsks::kGroup, name);
  }

 private:
  template <typename Answer>
  static Answer Ask(ParserAsks asks, const std::string& text, uint32_t number = 0) {
    Answer answer;
    if (!Say(asks, text, number).ok() || !ReceiveValues(kBrokerFd, answer).ok()) _exit(1);
    return answer;
  }
};

// A field that has no row in the table of keys would be lost on the way.
bool ArrivesWhole(const Codec& sent, const Policy& policy) {
  std::vector<Problem> problems;
  Policy copy;
  Codec(sent.written())(problems, copy);
  return copy.profiles == policy.profiles;
}

absl::Status Parse() {
  RETURN_IF_ERROR(sandbox::ConfineHelper(
      sandbox::Allow({"brk", "clock_gettime", "exit_group", "futex", "getrandom", "madvise", "mmap",
                      "mremap", "munmap", "recvmsg", "restart_syscall", "sendmsg"})));
  std::string version;
  RETURN_IF_ERROR(ReceiveValues(kBrokerFd, version));
  if (version != CodecVersion()) {
    return absl::FailedPreconditionError("spawnd was upgraded, so the broker must be restarted");
  }
  BrokersInputs inputs;
  std::string path;
  LoadOptions options = {.inputs = &inputs};
  std::optional<std::string> ceiling_text;
  RETURN_IF_ERROR(ReceiveValues(kBrokerFd, path, options.home, options.system, ceiling_text));
  std::vector<Problem> problems;
  Codec result;
  if (ceiling_text) {
    Ceiling ceiling = ParseCeiling(path, *ceiling_text, options, problems);
    result(problems, ceiling);
  } else {
    Policy policy = LoadPolicy(path, options, &problems).value_or(Policy());
    result(problems, policy);
    if (!ArrivesWhole(result, policy)) return absl::InternalError("a key has no row");
  }
  RETURN_IF_ERROR(Say(ParserAsks::kDone, ""));
  _exit(SendFrame(kBrokerFd, result.written()).ok() ? 0 : 1);
}

int Main() {
  Say(ParserAsks::kDone, std::string(Parse().message())).IgnoreError();
  return 1;
}

}  // namespace
}  // namespace spawnd::policy

int main() { return spawnd::policy::Main(); }
