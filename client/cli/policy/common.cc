#include "client/cli/policy/common.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/console.h"
#include "client/cli/every_broker.h"
#include "spawnd/unique_fd.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {

absl::StatusOr<std::string> PolicyPath(const Arguments& arguments, const std::string& file) {
  std::string named = file.empty() ? arguments.global.policy : file;
  const bool own = named.empty() && !arguments.review.system;
  if (named.empty()) named = (arguments.review.system ? SystemPlaces() : UserPlaces()).policy;
  if (named.empty()) {
    return absl::NotFoundError("this user has no home, and so no default policy. Name a file.");
  }
  ASSIGN_OR_RETURN(std::string path, AbsolutePath(named));
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat info;
  if (!fd.valid() || fstat(fd.get(), &info) != 0) {
    absl::Status error = ErrnoError("cannot read ", path);
    if (!own || !absl::IsNotFound(error) || access(SystemPlaces().policy.c_str(), F_OK) != 0)
      return error;
    return absl::NotFoundError(
        absl::StrCat(error.message(), ". For the system broker's policy, add --system."));
  }
  if (S_ISREG(info.st_mode)) return path;
  return absl::FailedPreconditionError(absl::StrCat("cannot read ", path, ": not a regular file"));
}

absl::StatusOr<policy::ReviewOptions> ReviewOptionsFor(const Arguments& arguments,
                                                       const std::string& path) {
  const ReviewFlags& flags = arguments.review;
  policy::ReviewOptions options = {
      .offline = flags.offline,
      .system = flags.system || NormalizePath(path) == SystemPlaces().policy,
      .user = flags.user,
      .groups = flags.groups};
  if (!flags.home.empty()) {
    ASSIGN_OR_RETURN(options.home, AbsolutePath(flags.home));
  }
  if (!flags.ceiling.empty()) {
    ASSIGN_OR_RETURN(options.ceiling, PolicyPath(arguments, flags.ceiling));
  }
  if (!arguments.global.state_dir.empty()) {
    ASSIGN_OR_RETURN(options.state_dir, AbsolutePath(arguments.global.state_dir));
  }
  return options;
}

absl::StatusOr<std::unique_ptr<policy::Review>> LoadReview(const Arguments& arguments,
                                                           const std::string& file) {
  ASSIGN_OR_RETURN(const std::string path, PolicyPath(arguments, file));
  ASSIGN_OR_RETURN(const policy::ReviewOptions options, ReviewOptionsFor(arguments, path));
  return policy::Review::Load(path, options);
}

bool BrokerDiffers(const Arguments& arguments, const policy::Review& review) {
  if (review.offline()) return false;
  GlobalOptions options = arguments.global;
  options.policy.clear();
  if (review.config().system && options.socket.empty() && getenv("SPAWND_SOCKET") == nullptr) {
    options.socket = SystemPlaces().socket;
    if (review.host().Resolve(options.socket).absent()) return false;
  }
  const std::string path = review.host().Resolve(review.path()).path;
  bool differs = false;
  const absl::Status asked = AskEveryBroker(options, [&](const Client& client, const std::string&) {
    ASSIGN_OR_RETURN(const v1::ListResponse list, client.List());
    differs |= list.broker().policy_changed() &&
               review.host().Resolve(list.broker().policy_path()).path == path;
    return absl::OkStatus();
  });
  if (!asked.ok() && !absl::IsNotFound(asked))
    review.Skip(absl::StrCat("whether a broker has loaded this file: ", asked.message()));
  return differs;
}

std::string BrokerDiffersText() {
  return Paint(Tone::kBad,
               "The running broker differs: it has not loaded this file as it is now.") +
         "\nIts new workers get what an earlier version gave, until `spawnctl reload`.\n\n";
}

std::string Where(const policy::Review& review, const policy::Origins::Place& place) {
  const std::string directory = Dirname(review.path());
  const bool near = directory != "/" && IsWithin(place.file, directory);
  return absl::StrCat(place.file.substr(near ? directory.size() + 1 : 0), ":", place.line);
}

std::string SkippedText(const policy::Review& review) {
  constexpr size_t kMaxShown = 20;
  if (review.skipped().empty()) return "";
  std::string text = "\n" + Paint(Tone::kBold, "Skipped") + "\n";
  size_t count = 0;
  for (const std::string& what : review.skipped()) {
    if (count++ < kMaxShown) text += Indented(what, 2);
  }
  if (count > kMaxShown)
    absl::StrAppend(&text, "  and ", count - kMaxShown, " more, which --json lists\n");
  return text;
}

}  // namespace spawnd::cli
