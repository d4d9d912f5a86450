#include "broker/secrets/secret_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "broker/secrets/impersonation.h"

namespace spawnd::broker {
namespace {

absl::Status WriteOne(int directory, const std::string& name, const Secret& content, mode_t mode) {
  const std::string draft = "." + RandomHex(8);
  ASSIGN_OR_RETURN(const UniqueFd file,
                   OpenNoLinks(directory, draft, O_WRONLY | O_CREAT | O_EXCL, mode));
  RETURN_IF_ERROR(WriteAll(file.get(), content.Reveal()));
  RETURN_IF_ERROR(Check(fchmod(file.get(), mode), "cannot write ", name));
  return Check(renameat(directory, draft.c_str(), directory, name.c_str()), "cannot write ", name);
}

}  // namespace

absl::Status WriteSecretFiles(int directory, const policy::Variables& files,
                              const policy::Access& access, const policy::BrokerConfig& config) {
  if (directory < 0 && files.empty()) return absl::OkStatus();
  // An image's own user does not own them.
  const mode_t mode = access.profile.backend.user.empty() ? 0400 : 0444;
  absl::Status status;
  RETURN_IF_ERROR(ActAs(access.worker, config, [&] {
    // A named sandbox may have one that the policy no longer gives.
    const absl::StatusOr<policy::Strings> names = ListDirectory(directory);
    status = names.status();
    for (const std::string& name : names.value_or(policy::Strings())) {
      if (!name.starts_with('.') && !files.contains(name)) unlinkat(directory, name.c_str(), 0);
    }
    for (const auto& [name, content] : files)
      status.Update(WriteOne(directory, name, content, mode));
  }));
  if (status.ok()) return status;
  return Refuse(reason::kSandboxFailed,
                "cannot give the sandbox its secrets' files: ", status.message(), ". Try again.");
}

}  // namespace spawnd::broker
