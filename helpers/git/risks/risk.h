#pragma once

#include <string>

#include "helpers/git/config/settings.h"

namespace spawnd::git {

// Something that makes the host run a program. Those that the person made are left alone.
struct Risk {
  enum class Kind {
    kFile,           // All of a file or a link.
    kSetting,        // In the file `path`.
    kRebaseCommand,  // A line of the file `path`.
    kSecondName,     // A file of settings has another name, which git could be made to write to.
    kProjectCode,    // It is only reported.
    kRepository,     // No risk in itself: this says whether a repository is new.
    kRebase,         // The same for a rebase.
  };

  Kind kind;
  std::string path;
  std::string what;  // Completes "set aside ...".
  // The same for the same thing in the same directory, even after that is renamed.
  std::string key;
  std::string directory_id;
  Setting setting;   // Of kRebaseCommand, the value is the line.
  std::string mend;  // What to put in the file's place or before the command, or "".
  // It may be half written, and can wait for a moment.
  bool can_wait = false;
  // A checkout may be writing it, so it waits for that or for the command's end.
  bool awaits_index = false;
};

// Put before a rebase's command, so that it runs in a sandbox and not on the host. The first is for
// one that was added to the person's rebase. The second is for a new rebase, which may be theirs
// too and must not seem to have passed its tests.
inline constexpr char kSkippedOnHost[] =
    "test -n \"$SPAWND_PROFILE\" || { echo 'spawnd: not run; see spawnctl guard list' >&2; "
    "exit 0; }; ";
inline constexpr char kFailsOnHost[] =
    "test -n \"$SPAWND_PROFILE\" || { echo 'spawnd: not run; see spawnctl guard list' >&2; "
    "exit 1; }; ";

// Where the command starts in a line of a rebase's steps, or npos if the line runs none on the
// host.
size_t FindRebaseCommand(absl::string_view line);

// Whether git would stay in the work tree, and out of ".git", with this name from an index.
bool IsPlainIndexName(absl::string_view name);

// Ends the name of a file that has been set aside, before its id.
inline constexpr char kAsideSuffix[] = ".spawnd-aside-";

}  // namespace spawnd::git
