#include "audit/reader/logs.h"

#include <sys/stat.h>

#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "audit/writer/chain.h"
#include "audit/writer/lines.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::audit {
namespace {

constexpr int kMaxReadings = 50;

using Visited = std::set<std::pair<dev_t, ino_t>>;

absl::Status Collect(const std::string& directory, Visited& visited, std::set<std::string>& files) {
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenToRead(directory));
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(fd.get(), &info), "cannot read ", directory));
  if (!visited.emplace(info.st_dev, info.st_ino).second) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(fd.get()));
  for (const std::string& name : names) {
    // In a state directory, workers write there.
    if ((name == "homes" || name == "guard") && absl::c_linear_search(names, "audit")) continue;
    const std::string path = JoinPath(directory, name);
    const bool exists = stat(path.c_str(), &info) == 0;
    if (exists && S_ISDIR(info.st_mode)) {
      RETURN_IF_ERROR(Collect(path, visited, files));
    } else if (name.ends_with(".jsonl") && (!exists || S_ISREG(info.st_mode))) {
      files.insert(path);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Log>> FindLogs(const std::vector<std::string>& places) {
  std::set<std::string> files;
  Visited visited;
  for (const std::string& place : places) {
    char* const real = realpath(place.c_str(), nullptr);
    if (real == nullptr) return ErrnoError("cannot read ", place);
    const std::string path = real;
    free(real);
    struct stat info;
    if (stat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode)) {
      files.insert(path);
    } else {
      RETURN_IF_ERROR(Collect(path, visited, files));
    }
  }
  std::map<std::string, Log> chains;
  for (const std::string& path : files) {
    chains[FirstSeqOf(Basename(path)) ? Dirname(path) : path].push_back(path);
  }
  if (chains.empty()) {
    return absl::NotFoundError("there is no audit log in " + absl::StrJoin(places, " or "));
  }
  std::vector<Log> logs;
  logs.reserve(chains.size());
  for (auto& [name, log] : chains) logs.push_back(std::move(log));
  return logs;
}

std::string NameOf(const Log& log) {
  return FirstSeqOf(Basename(log[0])) ? Dirname(log[0]) : log[0];
}

bool WasPruned(const absl::Status& read, const std::string& path) {
  struct stat info;
  // A link to nothing is still there.
  return absl::IsNotFound(read) && lstat(path.c_str(), &info) != 0;
}

absl::Status ReadLogs(const std::vector<std::string>& places,
                      absl::FunctionRef<absl::Status(const std::vector<Log>&)> read) {
  ASSIGN_OR_RETURN(std::vector<Log> logs, FindLogs(places));
  for (int readings = 1;; ++readings) {
    absl::Status status = read(logs);
    if (status.ok() || readings == kMaxReadings) return status;
    ASSIGN_OR_RETURN(std::vector<Log> now, FindLogs(places));
    if (now == logs) return status;
    logs = std::move(now);
  }
}

}  // namespace spawnd::audit
