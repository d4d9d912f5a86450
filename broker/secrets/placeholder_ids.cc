#include "broker/secrets/placeholder_ids.h"

#include <fcntl.h>

#include "absl/strings/escaping.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/placeholder.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/plan/state/names.h"

namespace spawnd::broker {
namespace {

constexpr size_t kKeyBytes = 32;

absl::StatusOr<Secret> ReadKey(const std::string& path) {
  if (!policy::LocalHost().Resolve(path).exists()) {
    // Written whole before it has its name. Of several brokers, the first to link it wins.
    const std::string draft = absl::StrCat(path, ".", RandomHex(8));
    ASSIGN_OR_RETURN(const UniqueFd file,
                     OpenNoLinks(AT_FDCWD, draft, O_WRONLY | O_CREAT | O_EXCL, 0600));
    absl::Status made = WriteAll(file.get(), RandomHex(kKeyBytes));
    if (made.ok() && (fsync(file.get()) != 0 || link(draft.c_str(), path.c_str()) != 0) &&
        errno != EEXIST)
      made = ErrnoError("cannot create it");
    unlink(draft.c_str());
    RETURN_IF_ERROR(made);
  }
  ASSIGN_OR_RETURN(const UniqueFd file, OpenRegularFile(path));
  ASSIGN_OR_RETURN(Secret key, ReadSecret(file.get(), 4 * kKeyBytes));
  if (key.size() < 2 * kKeyBytes) return absl::DataLossError("it has been cut short");
  return key;
}

}  // namespace

absl::Status PlaceholderIds::Load(const policy::BrokerConfig& config,
                                  const policy::Access& access) {
  const std::string path = config.state_dir + "/placeholder.key";
  absl::StatusOr<Secret> key = ReadKey(path);
  if (!key.ok()) {
    return Refuse(
        absl::IsResourceExhausted(key.status()) ? reason::kLimitExceeded : reason::kSandboxFailed,
        "the broker cannot use ", Printable(path), ": ", key.status().message(),
        ". Make room, or delete it, which ends every saved placeholder.");
  }
  key_ = *std::move(key);
  salt_ = "/" + RandomHex(16);
  owner_ =
      absl::StrCat(access.caller.uid, "/", access.profile.name, policy::PolicyTag(config), "/");
  return absl::OkStatus();
}

std::string PlaceholderIds::Of(const std::string& name, const policy::SecretSource& source) const {
  const std::string text = owner_ + name + (source.from_caller ? salt_ : "");
  return absl::BytesToHexString(HmacSha1(key_.Reveal(), text)).substr(0, kPlaceholderIdDigits);
}

}  // namespace spawnd::broker
