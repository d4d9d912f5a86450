#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "helpers/git/config/settings.h"
#include "helpers/git/messages/git.pb.h"

// Makes a worker's files of git settings from the user's. Each include stays one, with its
// condition, so that the worker's own git decides which hold for a repository and a branch.
namespace spawnd::git {

struct Translation {
  std::set<std::string> wanted;              // If there are any, the rest is incomplete.
  std::map<std::string, std::string> files;  // Each is named for its content.
  std::string start;
};

// As ParseConfig().
using ConfigParser = std::function<absl::StatusOr<Config>(const std::string&)>;

// A file that cannot be used makes the worker's git fail and say why, and stops no other program.
absl::StatusOr<Translation> Translate(const Question& question, const ConfigParser& parse);

}  // namespace spawnd::git
