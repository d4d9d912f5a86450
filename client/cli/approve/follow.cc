// Follows the running broker and the user's private ones, which come and go. On a terminal it takes
// answers. Each names its question, so no key can land on one that came while it was being typed.

#include "client/cli/approve/follow.h"

#include <unistd.h>

#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "absl/strings/str_split.h"
#include "base/daemon/event.h"
#include "base/text.h"
#include "client/cli/approve/show.h"
#include "client/cli/broker_access.h"
#include "client/cli/control_socket.h"
#include "client/cli/every_broker.h"
#include "client/cli/run/user_terminal.h"

namespace spawnd::cli {
namespace {

constexpr absl::Duration kLookAgain = absl::Milliseconds(300);
constexpr size_t kTypedDigits = 4;

// Its threads use it until the process exits, so it is never destroyed.
class Follower {
 public:
  explicit Follower(const GlobalOptions& options) : options_(options) {}

  [[noreturn]] void Run() {
    // Without a socket named, a broker may yet start.
    const absl::Status first = Join("", ConnectToRunning(options_));
    if (!first.ok() && (NamesOneBroker(options_) || !absl::IsNotFound(first)))
      _exit(CouldNotRun(first));
    Complain("watching for questions. Ctrl-C ends this.");
    while (true) {
      FindBrokers();
      pollfd fds[] = {{answers_ && !InBackground(STDIN_FILENO) ? STDIN_FILENO : -1, POLLIN}};
      if (PollUntil(fds, MonotonicNow() + kLookAgain).ok() && fds[0].revents != 0) ReadAnswers();
    }
  }

 private:
  struct Shown {
    std::string broker;          // Its control socket, or "" for the running one.
    std::optional<Client> open;  // Until the question ends.
  };

  void FindBrokers() {
    std::vector<std::string> paths;
    if (!NamesOneBroker(options_)) paths = ControlSockets(options_.state_dir).value_or(paths);
    paths.emplace_back();
    for (const std::string& path : paths) {
      std::unique_lock lock(mutex_);
      if (joined_.contains(path)) continue;
      lock.unlock();
      Join(path, path.empty() ? ConnectToRunning(options_) : ConnectToControl(path)).IgnoreError();
    }
  }

  absl::Status Join(const std::string& path, const absl::StatusOr<Client>& client) {
    RETURN_IF_ERROR(client.status());
    ASSIGN_OR_RETURN(Watcher watcher, client->Watch());
    const std::lock_guard lock(mutex_);
    joined_.insert(path);
    std::thread(&Follower::Follow, this, path, *client, std::move(watcher)).detach();
    return absl::OkStatus();
  }

  void Follow(const std::string& path, const Client& client, Watcher watcher) {
    for (absl::StatusOr<v1::WatchEvent> event; (event = watcher.Next()).ok();) {
      const std::lock_guard lock(mutex_);
      for (const v1::Approval& question : event->current().approvals())
        Show(question, path, client);
      if (event->has_asked()) Show(event->asked(), path, client);
      if (event->has_settled()) Settle(event->settled());
    }
    const std::lock_guard lock(mutex_);
    joined_.erase(path);
    if (path.empty()) Complain("lost the broker, and its questions with it. Waiting for another.");
    for (auto& [id, shown] : shown_) {
      if (shown.broker == path) shown.open.reset();
    }
  }

  void Show(const v1::Approval& question, const std::string& path, const Client& client) {
    if (!shown_.try_emplace(question.id(), Shown{path, client}).second) return;
    std::string text = "\n" + QuestionText(question);
    if (answers_ && question.may_answer()) {
      size_t digits = kTypedDigits;
      while (digits < question.id().size() && Named(question.id().substr(0, digits)).size() > 1)
        ++digits;
      const std::string id = Printable(question.id().substr(0, digits));
      absl::StrAppend(&text, "Type \"y ", id, "\" to approve or \"n ", id, "\" to reject");
      if (!question.sandbox_id().empty())
        absl::StrAppend(&text, " (\"o ", id, "\": once; \"k ", id, "\": for the sandbox's life)");
      text += ", then Enter.\n";
    }
    Print(question, text);
  }

  void Settle(const v1::Approval& question) {
    shown_[question.id()].open.reset();
    Print(question, OutcomeText(question));
  }

  void Print(const v1::Approval& question, const std::string& text) const {
    const int code = Report(
        options_.json
            ? QuestionsJson({question}).dump(-1, ' ', true, Json::error_handler_t::replace) + "\n"
            : text);
    if (code != 0) _exit(code);
  }

  // Ended questions count too, or a late answer to one could fit a newer one.
  std::vector<std::string> Named(const std::string& start) const {
    std::vector<std::string> ids;
    for (auto next = shown_.lower_bound(start);
         next != shown_.end() && next->first.starts_with(start); ++next)
      ids.push_back(next->first);
    return ids;
  }

  void ReadAnswers() {
    char bytes[4096];
    const ssize_t size = read(STDIN_FILENO, bytes, sizeof(bytes));
    if (size == 0 || (size < 0 && errno == EIO)) _exit(0);
    if (size > 0) typed_.append(bytes, size);
    for (size_t end = 0; (end = typed_.find('\n')) != std::string::npos; typed_.erase(0, end + 1))
      Complain(Obey(typed_.substr(0, end)).message());
  }

  absl::Status Obey(const std::string& line) {
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty()) return absl::OkStatus();
    const std::map<std::string, Lasting> approving = {
        {"y", Lasting::kDefault}, {"o", Lasting::kOnce}, {"k", Lasting::kKeep}};
    if (words.size() != 2 || words[1].size() < kTypedDigits ||
        (words[0] != "n" && !approving.contains(words[0]))) {
      return absl::InvalidArgumentError(
          "nothing was answered. Type y, o, k or n, a space, and at least 4 digits of a question's "
          "id.");
    }
    std::unique_lock lock(mutex_);
    const std::vector<std::string> ids = Named(words[1]);
    if (ids.size() > 1)
      return absl::InvalidArgumentError(
          "nothing was answered: several ids start so. Type more digits.");
    const std::optional<Client> client = ids.empty() ? std::nullopt : shown_.at(ids[0]).open;
    lock.unlock();
    if (!client) return absl::NotFoundError("nothing was answered: no open question has that id.");
    return (words[0] == "n" ? client->Reject(ids[0])
                            : client->Approve(ids[0], approving.at(words[0])))
        .status();
  }

  const GlobalOptions& options_;
  const bool answers_ = !options_.json && isatty(STDIN_FILENO) == 1 && isatty(STDOUT_FILENO) == 1;
  std::string typed_;
  std::mutex mutex_;  // Guards the rest, and the output.
  std::set<std::string> joined_;
  std::map<std::string, Shown> shown_;  // By id.
};

}  // namespace

int FollowQuestions(const GlobalOptions& options) { Follower(options).Run(); }

}  // namespace spawnd::cli
