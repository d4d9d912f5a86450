#include "audit/writer/archive.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "audit/writer/chain.h"
#include "audit/writer/record.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::audit {
namespace {

constexpr char kArchives[] = "policies";

}  // namespace

std::string ArchivePath(const std::string& directory, const std::string& hash) {
  return JoinPath(JoinPath(directory, kArchives), hash + ".json");
}

absl::Status ShareWithReaders(const std::string& directory, int file) {
  struct stat log;
  const bool shared = access(JoinPath(directory, kWritersLock).c_str(), F_OK) == 0 &&
                      stat(directory.c_str(), &log) == 0;
  return Check(shared ? fchmod(file, 0600 | (log.st_mode & S_IRGRP)) : 0, "cannot share a file");
}

absl::Status Archive(const std::string& directory, const std::string& hash,
                     const std::vector<std::string>& texts) {
  const std::string path = ArchivePath(directory, hash);
  const std::string content = Dump({{"v", 1}, {"texts", texts}}) + "\n";
  if (ReadFile(path, content.size()).value_or("") == content) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDirectories(Dirname(path), 0700));
  const std::string draft = JoinPath(Dirname(path), "draft");
  const UniqueFd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  RETURN_IF_ERROR(Check(file.get(), "cannot create ", draft));
  RETURN_IF_ERROR(ShareWithReaders(directory, file.get()));
  absl::Status status = WriteAll(file.get(), content);
  if (status.ok()) status = Check(rename(draft.c_str(), path.c_str()), "cannot create ", path);
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

absl::Status RemoveArchivesExcept(const std::string& directory,
                                  const std::vector<std::string>& hashes) {
  const std::string path = JoinPath(directory, kArchives);
  const UniqueFd archives(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!archives.valid()) return errno == ENOENT ? absl::OkStatus() : ErrnoError(path);
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(archives.get()));
  const std::set<std::string> needed(hashes.begin(), hashes.end());
  for (const std::string& name : names) {
    const std::string hash = name.substr(0, kHashDigits);
    if (!IsHash(hash) || needed.contains(hash)) continue;
    RETURN_IF_ERROR(Check(unlinkat(archives.get(), name.c_str(), 0), "cannot remove ", name));
  }
  return absl::OkStatus();
}

}  // namespace spawnd::audit
