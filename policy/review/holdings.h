#pragma once

#include <string>
#include <vector>

#include "policy/review/review.h"

namespace spawnd::policy {

// A credential that a profile's workers get.
struct Holding {
  enum class Kind {
    kSecret,       // Of `secrets`.
    kPlaceholder,  // The same, with `hosts`.
    kEnvFile,      // A variable that env.allow takes from a file.
    kLiteral,      // An entry of env.set that looks like one.
    kInherited,    // A name or pattern of env.inherit that does.
    kFile,         // One that it is granted or has a copy of. Only who-can makes these.
    kAgentKey,     // Of the ssh-agent; with no name, every key in it.
    kLogin,        // The key with which the ssh backend logs in.
  };

  Kind kind;
  std::string name;       // A variable, or a key's fingerprint. A pattern if it is `possibly`.
  std::string id;         // As in the audit log.
  std::string source;     // A host path, or "".
  std::string key;        // In the policy, for Review::PlaceOf().
  bool possibly = false;  // A file that would tell could not be read.
  // Equal for one credential, whatever a profile calls it. It can hold a value: never show it.
  Strings identity;

  // Whether a worker has the value itself, and not only its use.
  bool has_value() const { return kind != Kind::kPlaceholder && kind < Kind::kAgentKey; }
  // For a person.
  std::string ToString() const;
};

std::vector<Holding> HoldingsOf(const Review& review, const Access& access);

// Whether `words` of `commands` let a caller run code of its own choosing: they start a shell, an
// interpreter or a program that runs others, and leave an argument or its input open.
bool RunsAnything(const Strings& words);

// Whether whoever may spawn the profile can have it run anything, and so read what it holds.
bool RunsAnything(const Profile& profile);

// A place that the profile's caller writes, and where its commands may find settings or code: a
// workspace root or, under a system broker, a grant in the caller's home. Else "".
std::string CallersFiles(const Review& review, const Access& access);

// Each makes some common program load or run what it names.
const Strings& LoaderVariables();

// Whether env.inherit or env.from_caller can decide this variable.
bool IsLeftOpen(const Profile& profile, const std::string& name);

}  // namespace spawnd::policy
