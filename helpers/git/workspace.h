#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "helpers/git/messages/git.pb.h"

// What the broker's settings say about a path.
namespace spawnd::git {

using Notify = std::function<void(Notice::Reason reason, const std::string& path,
                                  const std::string& message, const std::string& id)>;

// The outermost walked tree that holds `path`, or null.
const Settings::Tree* TreeOf(const Settings& settings, const std::string& path);
bool IsWritable(const Settings& settings, const std::string& path);

// The workspace and the added directories.
std::vector<std::string> Tops(const Settings& settings);

bool Matches(const Settings::Patterns& patterns, const std::string& path);
// Whether a pattern of `hide` names `path` itself.
bool MatchesHide(const Settings& settings, const std::string& path);
// Whether the policy hides it, or a directory above it.
bool IsHidden(const Settings& settings, const std::string& path);
// Whether the policy hides it, or makes it read-only.
bool IsProtected(const Settings& settings, const std::string& path);

bool HasEnvFileName(const std::string& path);
// Whether it is one that an editor, a shell or an agent runs commands from, unasked.
bool IsRunByOtherTools(const std::string& path);

// For a message: relative to the workspace, if it lies there.
std::string Named(const Settings& settings, const std::string& path);

// A short name for `text`, for a file in the store or the view.
std::string NameFor(const std::string& text);

// Facts that outlast this helper: the empty file KIND/NAME in the store.
bool IsMarked(const Settings& settings, const char* kind, const std::string& name);
absl::Status Mark(const Settings& settings, const char* kind, const std::string& name);

}  // namespace spawnd::git
