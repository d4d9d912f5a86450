#pragma once

#include <string>

#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"

// A root that holds a user's home is wide. It leaves out that home's dot-files and dot-directories,
// which hold credentials and what the host runs. Roots and paths here have no links.
namespace spawnd::policy {

// Whether one of `roots` holds `path`, and is not wide.
bool InNarrowRoot(const Strings& roots, const std::string& path, const Access& access,
                  const Host& host);

// What keeps `path` from being a workspace although `roots` hold it, or "": a home that it holds,
// or a dot-directory that it overlaps, itself or where that leads.
std::string LeftOutOf(const Strings& roots, const std::string& path, const Access& access,
                      const Host& host);

}  // namespace spawnd::policy
