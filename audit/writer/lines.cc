#include "audit/writer/lines.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/status.h"

namespace spawnd::audit {
namespace {

constexpr size_t kBlockBytes = 32 << 10;
// Far above the largest request, with every byte escaped.
constexpr size_t kMaxLineBytes = 64 << 20;

// Appends up to `size` bytes to `buffer`, and returns how many.
absl::StatusOr<size_t> ReadAt(const std::string& path, uint64_t offset, size_t size,
                              std::string& buffer) {
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenToRead(path));
  const size_t before = buffer.size();
  buffer.resize(before + size);
  const ssize_t got = TEMP_FAILURE_RETRY(pread(fd.get(), &buffer[before], size, offset));
  buffer.resize(before + std::max<ssize_t>(got, 0));
  RETURN_IF_ERROR(Check(got, "cannot read ", path));
  return got;
}

}  // namespace

absl::StatusOr<UniqueFd> OpenToRead(const std::string& path) {
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  RETURN_IF_ERROR(Check(fd.get(), "cannot read ", path));
  return fd;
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
