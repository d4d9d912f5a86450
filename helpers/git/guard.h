#pragma once

#include <list>
#include <string>

#include "absl/time/time.h"
#include "base/ipc/frame.h"
#include "helpers/git/risks/checker.h"
#include "helpers/git/risks/journal.h"
#include "helpers/git/view/view.h"

namespace spawnd::git {

// Serves the broker's sessions for one profile in one workspace. See git.proto.
class Guard {
 public:
  explicit Guard(Settings settings);

  // Returns when `control` closes.
  absl::Status Serve(int control);

 private:
  struct Session {
    UniqueFd socket;
    Outbox outbox;
    Update next;
    std::string cwd;
    bool is_command = false;  // It has a caller to tell.
    uint64_t sent = 0;        // Versions of the covers.
    uint64_t covered = 0;
    size_t notices = 0;
  };

  absl::Status Start();
  void Open(const Begin& begin, UniqueFd socket);
  // Returns whether the session goes on.
  bool Hear(Session& session);
  void Send(Session& session, bool answer);
  static void Part(Session& session);
  void Tell(Notice::Reason reason, const std::string& path, const std::string& message,
            const std::string& id);

  absl::Status TakeIn(bool poll);
  absl::Status Prepare(const Begin& begin);
  absl::Status Inspect(Checker::When when);
  absl::Status Conclude(bool last);
  absl::Status SaveJournal();
  void Watch(bool due);
  bool CommandsRunning() const;

  const Settings settings_;
  Journal journal_;
  JournalFile journal_file_{settings_};
  Watcher watcher_;
  const Notify notify_ = std::bind_front(&Guard::Tell, this);
  Checker checker_{settings_, journal_, watcher_, notify_};
  View view_{settings_, watcher_, checker_, notify_};
  std::list<Session> sessions_;
  absl::Status started_;
  // A worker may have run since the last check that found nothing.
  bool unchecked_ = false;
  uint64_t journal_version_ = 0;
  absl::Time due_ = absl::InfiniteFuture();
};

}  // namespace spawnd::git
