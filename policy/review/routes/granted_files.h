#pragma once

#include <map>
#include <optional>
#include <string>

#include "policy/review/holdings.h"

namespace spawnd::policy {

// Finds a credential that no source names, in the files that a profile is given.
class GrantedFiles {
 public:
  // `secret` is what was asked for: a path, a copy's name in the home, or a variable's name.
  GrantedFiles(const Review& review, std::string secret)
      : review_(review), secret_(std::move(secret)) {}

  // `path` is `secret` as a path with no links.
  std::optional<Holding> Find(const Access& access, const std::string& path);

 private:
  const Resolved& At(const std::string& path);
  bool IsKeptFrom(const Access& access, const std::string& path, bool copy);
  bool Mentions(const std::string& file);

  const Review& review_;
  const std::string secret_;
  std::map<std::string, Resolved> resolved_;
  std::map<std::string, ProtectedPaths> surveys_;  // By home.
  std::map<std::string, bool> mentions_;
};

}  // namespace spawnd::policy
