#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

// The policies that brokers have loaded. A `policy` record says who loaded which and when, and
// policies/HASH.json, beside the log, has the texts.
namespace spawnd::audit {

std::string ArchivePath(const std::string& directory, const std::string& hash);

// In a log that has had a group of readers, writers lock this file. Any reader could lock the
// directory, and so stop every spawn.
inline constexpr char kWritersLock[] = "lock";

// Lets that group read a new `file`, if it may read `directory`, from which the file has its group.
absl::Status ShareWithReaders(const std::string& directory, int file);

// The rest are for whoever holds the lock of the log in `directory`.

// Atomic. It does nothing if the archive is there and sound.
absl::Status Archive(const std::string& directory, const std::string& hash,
                     const std::vector<std::string>& texts);

absl::Status RemoveArchivesExcept(const std::string& directory,
                                  const std::vector<std::string>& hashes);

}  // namespace spawnd::audit
