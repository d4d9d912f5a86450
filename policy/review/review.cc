#include "policy/review/review.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/ssh/key.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/env/dotenv.h"
#include "policy/plan/config.h"
#include "policy/plan/state/names.h"
#include "policy/review/imagined_host.h"

namespace spawnd::policy {
namespace {

absl::Status NoSuch(absl::string_view kind, const std::string& name) {
  return absl::NotFoundError(absl::StrCat("this machine has no ", kind, " ", Quoted(name),
                                          ". Correct the name, or add --offline."));
}

absl::StatusOr<Account> ChooseAccount(const ReviewOptions& options, const Account& own) {
  Account account = own;
  if (!options.user.empty()) {
    uid_t uid = 0;
    const bool number = absl::SimpleAtoi(options.user, &uid);
    std::optional<Account> found = options.offline ? ImaginedUser(options.user)
                                   : number        ? FindUser(uid)
                                                   : FindUser(options.user);
    if (!found && !number) return NoSuch("user", options.user);
    account = std::move(found).value_or(ImaginedUser(options.user));
  } else if (options.system && (options.offline || own.uid == 0)) {
    // A system broker runs no worker as root, so root stands for no caller of it.
    account = ImaginedUser("user");
  } else if (options.offline) {
    account = ImaginedUser(own.name);
    account.home = own.home.empty() ? account.home : own.home;
  }
  if (!options.home.empty()) account.home = NormalizePath(options.home);
  if (options.groups) account.groups.clear();
  for (const std::string& name : options.groups.value_or(Strings())) {
    gid_t gid = 0;
    const std::optional<gid_t> found =
        options.offline || absl::SimpleAtoi(name, &gid) ? ImaginedGroup(name) : FindGroup(name);
    if (!found) return NoSuch("group", name);
    account.groups.push_back(*found);
  }
  std::sort(account.groups.begin(), account.groups.end());
  return account;
}

absl::StatusOr<Secret> ReadSource(const std::string& path, bool offline) {
  if (offline) return absl::UnavailableError("offline");
  ASSIGN_OR_RETURN(const UniqueFd file, OpenRegularFile(LocalHost().Resolve(path).path));
  return ReadSecret(file.get(), kMaxEnvFileBytes);
}

}  // namespace

Review::~Review() = default;

absl::Status Review::Imagine(const ReviewOptions& options) {
  Places places = options.system ? SystemPlaces() : UserPlaces();
  config_ = ConfigOfThisProcess(places, options.system);
  ASSIGN_OR_RETURN(account_, ChooseAccount(options, config_.owner));
  caller_ = {.uid = account_.uid, .gid = account_.gid, .groups = account_.groups};
  const bool elsewhere =
      options.offline || account_.uid != geteuid() || account_.home != config_.owner.home;
  config_.owner = options.system ? ImaginedUser("root") : account_;
  if (elsewhere) {
    // This process's environment says nothing of that broker's.
    const auto usual = [](const BrokerConfig::Place& place) {
      return place.path.starts_with('~') || place.path.starts_with("/run/") ||
             place.path == "/etc/spawnd" || place.path == SystemPlaces().state_dir;
    };
    std::erase_if(config_.protected_places, std::not_fn(usual));
    if (!options.system) config_.state_dir = JoinPath(account_.home, ".local/state/spawnd");
    config_.agent_socket.clear();
    config_.search_path = "/usr/local/bin:/usr/bin:/bin";
  }
  if (!options.state_dir.empty()) config_.state_dir = options.state_dir;
  config_.protected_places.push_back({config_.state_dir, "spawnd's homes and audit log"});
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Review>> Review::Load(const std::string& path,
                                                     const ReviewOptions& options,
                                                     std::vector<Problem>* problems) {
  std::unique_ptr<Review> review(new Review);
  review->path_ = path;
  review->offline_ = options.offline;
  RETURN_IF_ERROR(review->Imagine(options));
  review->config_.policy_path = path;
  review->ceiling_ = LoadCeilingFile(options.ceiling, options.offline);
  const BrokerConfig& config = review->config_;
  ASSIGN_OR_RETURN(review->policy_, LoadPolicy(path,
                                               {.owner = config.owner.uid,
                                                .home = config.owner.home,
                                                .system = options.system,
                                                .offline = options.offline,
                                                .directory = options.directory,
                                                .files = options.files},
                                               problems));
  for (const auto& [name, profile] : review->policy_.profiles) {
    ASSIGN_OR_RETURN(review->profiles_[name], AccessTo(profile, review->caller_, review->account_));
  }
  for (const std::string& pattern : review->policy_.include_patterns) {
    if (!options.offline || IsWithin(pattern, Dirname(NormalizePath(path)))) continue;
    review->Skip(absl::StrCat("the broker's own ", Printable(pattern), ": this machine's is read"));
  }
  review->real_ = RealHost();
  review->imagined_ = ImagineHost(review->profiles_, config);
  return review;
}

std::unique_ptr<Review> Review::With(std::vector<CallerRule> callers,
                                     std::map<std::string, Access> profiles) const {
  std::unique_ptr<Review> review(new Review);
  review->path_ = path_;
  review->offline_ = offline_;
  review->policy_ = policy_;
  review->ceiling_ = ceiling_;
  review->policy_.callers = std::move(callers);
  review->config_ = config_;
  review->account_ = account_;
  review->caller_ = caller_;
  review->profiles_ = std::move(profiles);
  review->real_ = RealHost();
  review->imagined_ = ImagineHost(review->profiles_, config_);
  return review;
}

absl::StatusOr<const Access*> Review::Find(const std::string& profile) const {
  if (const auto found = profiles_.find(profile); found != profiles_.end()) return &found->second;
  constexpr size_t kMaxListed = 12;
  std::string names;
  size_t count = 0;
  for (auto it = profiles_.begin(); it != profiles_.end() && count++ < kMaxListed; ++it) {
    absl::StrAppend(&names, names.empty() ? "" : ", ", it->first);
  }
  return absl::NotFoundError(absl::StrCat(Printable(path_), " has no profile ", Quoted(profile),
                                          ". Name one of: ", names.empty() ? "(none)" : names,
                                          profiles_.size() > kMaxListed ? ", ..." : "."));
}

void Review::TakeSkipped(const Review& other) const {
  std::erase_if(skipped_, [](const std::string& what) {
    return what.starts_with("env file ") || what.starts_with("key file ");
  });
  skipped_.insert(other.skipped_.begin(), other.skipped_.end());
}

std::vector<Excess> Review::Excesses(const Access& access) const {
  if (!ceiling_.ceiling) return {};
  return ExcessesOver(*ceiling_.ceiling, access, {host(), host(), host()});
}

absl::Status Review::CheckCeiling(const Access& access) const {
  if (!ceiling_.ceiling) return CeilingVerdict(ceiling_.problems);
  RETURN_IF_ERROR(CheckBroker(*ceiling_.ceiling, config_));
  return CheckWithin(*ceiling_.ceiling, access, {host(), host(), host()});
}

const Host& Review::host() const { return offline_ ? *imagined_ : *real_; }

absl::StatusOr<SpawnPlan> Review::Plan(const Access& access, Request request) const {
  return PlanOn(host(), access, std::move(request));
}

absl::StatusOr<SpawnPlan> Review::ImaginedPlan(const Access& access, Request request) const {
  return PlanOn(*imagined_, access, std::move(request));
}

absl::StatusOr<SpawnPlan> Review::PlanOn(const Host& host, const Access& access,
                                         Request request) const {
  const Views views = {host, host, host};
  const std::string& home = access.worker.home;
  const ProtectedPaths& survey =
      surveys_.try_emplace({&host, home}, policy_, config_, home, views).first->second;
  request.profile = access.profile.name;
  Access asked = access;
  if (request.argv.empty()) {
    request.argv = {"true"};
    asked.profile.commands.reset();
  }
  // A system broker's homes are closed to its callers, who are shown the usual path.
  if (&host == real_.get()) FindHome(host, config_, PolicyTag(config_), asked).IgnoreError();
  BrokerConfig config = config_;
  // Only systemd knows a broker's credentials.
  if (&host == imagined_.get()) config.credentials_dir = kImaginedCredentials;
  ASSIGN_OR_RETURN(SpawnPlan plan, MakePlan(std::move(asked), request, config, survey, views));
  plan.access.profile.commands = access.profile.commands;
  return plan;
}

const Strings* Review::NamesIn(const std::string& env_file) const {
  const auto [entry, is_new] = env_files_.try_emplace(env_file);
  std::optional<Strings>& names = entry->second;
  if (!is_new) return names ? &*names : nullptr;
  const absl::StatusOr<Secret> text = ReadSource(env_file, offline_);
  Dotenv dotenv;
  if (const absl::Status read = text.ok() ? dotenv.Add(env_file, text->Reveal()) : text.status();
      !read.ok()) {
    Skip(absl::StrCat("env file ", Printable(env_file), ": ", read.message()));
    return nullptr;
  }
  names.emplace();
  for (const auto& [name, variable] : dotenv.variables()) names->push_back(name);
  return &*names;
}

const Strings* Review::KeysIn(const std::string& key_file) const {
  const auto [entry, is_new] = key_files_.try_emplace(key_file);
  std::optional<Strings>& keys = entry->second;
  if (!is_new) return keys ? &*keys : nullptr;
  const absl::StatusOr<Secret> text = ReadSource(key_file, offline_);
  if (!text.ok()) {
    Skip(absl::StrCat("key file ", Printable(key_file), ": ", text.status().message()));
    return nullptr;
  }
  keys.emplace();
  for (const absl::string_view line : absl::StrSplit(text->Reveal(), '\n')) {
    if (const std::optional<SshKey> key = ParseKeyLine(line))
      keys->push_back(SshFingerprint(key->plain));
  }
  return &*keys;
}

Origins::Place Review::PlaceOf(const Profile& profile, const std::string& key) const {
  if (std::optional<Origins::Place> place = profile.origins.Find(key)) return *std::move(place);
  return profile.origins.Find("").value_or(Origins::Place{profile.name, path_, 0});
}

}  // namespace spawnd::policy
