#include "audit/writer/logs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "audit/writer/chain.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::audit {
namespace {

constexpr size_t kBlockBytes = 32 << 10;
// Far above the largest request, with every byte escaped.
constexpr size_t kMaxLineBytes = 64 << 20;

absl::StatusOr<UniqueFd> Open(const std::string& path) {
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  RETURN_IF_ERROR(Check(fd.get(), "cannot read ", path));
  return fd;
}

// Appends up to `size` bytes to `buffer`, and returns how many.
absl::StatusOr<size_t> ReadAt(const std::string& path, uint64_t offset, size_t size,
                              std::string& buffer) {
  ASSIGN_OR_RETURN(const UniqueFd fd, Open(path));
  const size_t before = buffer.size();
  buffer.resize(before + size);
  const ssize_t got = TEMP_FAILURE_RETRY(pread(fd.get(), &buffer[before], size, offset));
  buffer.resize(before + std::max<ssize_t>(got, 0));
  RETURN_IF_ERROR(Check(got, "cannot read ", path));
  return got;
}

using Visited = std::set<std::pair<dev_t, ino_t>>;

absl::Status Collect(const std::string& directory, Visited& visited, std::set<std::string>& files) {
  ASSIGN_OR_RETURN(const UniqueFd fd, Open(directory));
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(fd.get(), &info), "cannot read ", directory));
  if (!visited.emplace(info.st_dev, info.st_ino).second) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(fd.get()));
  for (const std::string& name : names) {
    // In a state directory, workers write there.
    if (name == "homes" && absl::c_linear_search(names, "audit")) continue;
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

absl::StatusOr<uint64_t> FindLastLines(const std::string& path, size_t& count) {
  struct stat info;
  RETURN_IF_ERROR(Check(stat(path.c_str(), &info), "cannot read ", path));
  bool in_line = false;
  for (uint64_t start = info.st_size; start > 0;) {
    const size_t size = std::min<uint64_t>(start, kBlockBytes);
    start -= size;
    std::string block;
    RETURN_IF_ERROR(ReadAt(path, start, size, block).status());
    for (size_t end = block.size(); end > 0; --end) {
      if (block[end - 1] != '\n') continue;
      if (std::exchange(in_line, true)) --count;
      if (count == 0) return start + end;
    }
  }
  if (in_line) --count;
  return 0;
}

absl::StatusOr<bool> LineReader::Next() {
  size_t end = buffer_.find('\n', used_);
  uint64_t dropped = 0;
  if (end == std::string::npos) {
    // Half a line is read afresh, because the next writer replaces a torn one.
    buffer_.clear();
    used_ = 0;
  }
  while (end == std::string::npos) {
    if (buffer_.size() > kMaxLineBytes) dropped += std::exchange(buffer_, "").size();
    const size_t before = buffer_.size();
    ASSIGN_OR_RETURN(const size_t got,
                     ReadAt(path_, offset_ + dropped + before, kBlockBytes, buffer_));
    end = buffer_.find('\n', before);
    if (end == std::string::npos && got < kBlockBytes) {
      line_ = dropped > 0 ? "?" : absl::string_view(buffer_);
      return false;
    }
  }
  line_ = dropped > 0 ? "?" : absl::string_view(buffer_).substr(used_, end - used_);
  offset_ += dropped + end + 1 - used_;
  used_ = end + 1;
  ++count_;
  return true;
}

}  // namespace spawnd::audit
