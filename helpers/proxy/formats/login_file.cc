#include "helpers/proxy/formats/login_file.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/digest/digest.h"
#include "helpers/proxy/text/message.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kChecksumDigits = 64;

std::string PaddedLine(std::string text) {
  text.resize(LoginFile::kLineBytes - 1, ' ');
  return text + "\n";
}

}  // namespace

bool LoginFile::IsRemoved() const {
  // The C library's call could look at any path, so the filter refuses it.
  struct stat info = {};
  return syscall(SYS_fstat, file_.get(), &info) != 0 || info.st_nlink == 0;
}

std::string LoginFile::Read(size_t line, size_t bytes) const {
  std::string text(bytes, '\0');
  const ssize_t got = pread(file_.get(), text.data(), bytes, static_cast<off_t>(line * kLineBytes));
  if (got < 0)
    throw Refusal(502,
                  "the proxy cannot read the stored login. Check the broker's state directory.",
                  "LOGIN_FAILED");
  text.resize(got);
  return std::string(absl::StripAsciiWhitespace(text));
}

bool LoginFile::Load() {
  if (Read(0, kChecksumDigits) == checksums_[0] && Read(1, kChecksumDigits) == checksums_[1])
    return false;
  record_.clear();
  sequence_ = 0;
  blank_ = true;
  for (size_t line = 0; line < checksums_.size(); ++line) {
    const std::string text = Read(line, kLineBytes);
    const std::vector<std::string> parts = absl::StrSplit(text, absl::MaxSplits(' ', 2));
    uint64_t sequence = 0;
    const bool whole = parts.size() == 3 && absl::SimpleAtoi(parts[1], &sequence) &&
                       parts[0] == Sha256Hex(text.substr(parts[0].size() + 1));
    blank_ = blank_ && text.empty();
    // One that is being written is read again next time.
    checksums_[line] = whole ? parts[0] : "";
    if (!whole || sequence <= sequence_) continue;
    sequence_ = sequence;
    record_ = parts[2];
  }
  return true;
}

bool LoginFile::TryLock() {
  // The kernel's lock is the same for all of this process's requests.
  if (locked_ || flock(file_.get(), LOCK_EX | LOCK_NB) != 0) return false;
  return locked_ = true;
}

void LoginFile::Unlock() {
  if (std::exchange(locked_, false)) flock(file_.get(), LOCK_UN);
}

int LoginFile::Write(size_t offset, const std::string& bytes) const {
  const ssize_t written =
      pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (written >= 0 && written != std::ssize(bytes)) return ENOSPC;
  return written < 0 || fdatasync(file_.get()) != 0 ? errno : 0;
}

int LoginFile::Reserve() const { return blank_ ? Write(0, PaddedLine("") + PaddedLine("")) : 0; }

int LoginFile::Store(const std::string& record) {
  const std::string rest = absl::StrCat(sequence_ + 1, " ", record);
  if (kChecksumDigits + rest.size() + 2 > kLineBytes) return EFBIG;
  return Write((sequence_ % 2) * kLineBytes, PaddedLine(absl::StrCat(Sha256Hex(rest), " ", rest)));
}

}  // namespace spawnd::proxy
