#pragma once

#include <map>
#include <optional>
#include <string>

#include "helpers/git/config/settings.h"

// Which settings may pass between a worker and the host.
namespace spawnd::git {

// Whether `word` matches one of the `patterns`, which have spaces between them.
bool IsOneOf(absl::string_view patterns, absl::string_view word);

// Whether it can make git run a program, read more settings, or send credentials elsewhere.
bool IsRisky(const Setting& setting);

// The path of the repository on this machine that it names as a remote, if any. A push runs the
// hooks there.
std::optional<std::string> LocalRemote(const Setting& setting);

bool IsInclude(const Setting& setting);

// The host's settings as a worker gets them: with no credential, and if `strict` no risky one.
Config ForWorker(const Config& host, bool strict);

// The keys whose values in `now` differ from those in `base`. One that is gone has no values.
std::map<std::string, Values> Differences(const Config& base, const Config& now);

// Of a worker's `changes`, those that go to the host. Each has one value, or none.
std::map<std::string, Values> ToCarryBack(const std::map<std::string, Values>& changes,
                                          const Config& host);

// `config` with those keys' values in place of its own.
Config With(Config config, const std::map<std::string, Values>& changes);

}  // namespace spawnd::git
