// spawnd-git: watches one workspace for one profile. It runs as a worker does, in a sandbox of its
// own that has only /usr, that workspace and its own state. As `spawnd-git user`, it makes a
// worker's settings from the user's instead.

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <string_view>

#include "helpers/git/guard.h"
#include "helpers/git/user/serve.h"

int main(int argc, char** argv) {
  constexpr int kControl = 3;
  constexpr size_t kMaxSettingsBytes = 16 << 20;
  signal(SIGPIPE, SIG_IGN);
  // A container's user may not be this one. The directories above the view keep others out.
  umask(0);
  if (argc > 1 && std::string_view(argv[1]) == "user") {
    spawnd::git::AnswerQuestions(kControl);
    return 0;
  }
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  auto settings = spawnd::ReceiveMessage<spawnd::git::Settings>(kControl, kMaxSettingsBytes);
  if (!settings.ok()) return 1;
  return spawnd::git::Guard(*std::move(settings)).Serve(kControl).ok() ? 0 : 1;
}
