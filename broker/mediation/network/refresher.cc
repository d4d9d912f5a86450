#include "broker/mediation/network/refresher.h"

#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/routes.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kCheckPause = absl::Milliseconds(250);
// An editor that saves by renaming leaves no file for a moment.
constexpr absl::Duration kSavePause = absl::Milliseconds(200);
constexpr absl::Duration kFailurePause = absl::Seconds(5);
// Between a command's runs for a 401, once it has had three.
constexpr absl::Duration kCommandPause = absl::Seconds(30);

}  // namespace

void Refresher::Refresh(const std::string& name, Doubt doubt, Dials& threads,
                        std::function<void()> done) {
  const policy::Profile& profile = context_.rules->access.profile;
  if (!policy::IsPlaceholder(profile, name) || policy::IsBrought(profile, name)) return done();
  const policy::SecretSource& source = profile.secrets.at(name);
  const auto old = std::make_shared<Secret>(network_.Value(name, source));
  const absl::Time now = MonotonicNow();
  const bool is_file = source.command.empty();
  Pace& pace = paces_[name];
  const bool rejected = doubt == Doubt::kRejected && (is_file || now >= pace.after_rejection);
  const bool expiring = doubt == Doubt::kExpiring &&
                        source.kind == policy::SecretSource::Kind::kAws && !old->empty() &&
                        now >= pace.renewal;
  const bool due = now >= pace.check && (is_file || source.cache || old->empty());
  if (pace.check == absl::InfiniteFuture() || !(rejected || expiring || due)) return done();
  pace.check = absl::InfiniteFuture();
  if (rejected) {
    pace.after_rejection = std::max(pace.after_rejection, now - 2 * kCommandPause) + kCommandPause;
  } else if (!expiring) {
    old->Truncate(0);
  }
  const auto value = std::make_shared<Secret>();
  threads.Add(
      [name, old, value, is_file, fetching = fetching_, version = context_.version,
       rules = context_.rules](const Event& given_up) -> absl::StatusOr<UniqueFd> {
        const WaitContext wait = {{&given_up}};
        absl::StatusOr<Secret> fetched = version->Fetch(*rules, name, *old, wait);
        if (!fetched.ok() && is_file && wait.Poll({}, kSavePause).ok())
          fetched = version->Fetch(*rules, name, *old, wait);
        ASSIGN_OR_RETURN(*value, std::move(fetched));
        return UniqueFd();
      },
      [this, name, source, value, expiring, &threads,
       done = std::move(done)](const absl::StatusOr<UniqueFd>& fetched) {
        const auto& latest = context_.rules->access.profile.secrets;
        if (!latest.contains(name) || latest.at(name) != source)
          return Refresh(name, Doubt::kNone, threads, done);
        if (expiring)
          paces_[name].renewal = MonotonicNow() + (fetched.ok() ? kCheckPause : kFailurePause);
        // A lease lasts until its own end, which the proxy knows.
        if (expiring && !fetched.ok()) {
          paces_[name].check = paces_[name].renewal;
          return done();
        }
        Take(name, source,
             fetched.ok() ? absl::StatusOr<Secret>(std::move(*value)) : fetched.status());
        done();
      });
}

void Refresher::Take(const std::string& name, const policy::SecretSource& source,
                     absl::StatusOr<Secret> value) {
  const bool has_value = value.ok() && !value->empty();
  if (has_value) context_.secrets->LearnRefreshed(*value);
  const absl::Status kept =
      value.ok() ? network_.Keep(name, source, *std::move(value)) : value.status();
  if (!kept.ok()) network_.Keep(name, source, Secret()).IgnoreError();
  Pace& pace = paces_[name];
  const bool rests = !source.command.empty() && !(has_value && kept.ok());
  pace.check = MonotonicNow() + (rests ? kFailurePause : kCheckPause);
  if (std::exchange(pace.failing, !kept.ok()) || kept.ok()) return;
  v1::Denied denied;
  denied.set_capability("network");
  denied.set_reason(std::string(reason::kSourceUnavailable.name));
  denied.set_message(Printable(context_.secrets->Blank(
      absl::StrCat("the value behind ", source.Label(name),
                   " is withdrawn until its source works again: ", kept.message()))));
  context_.deny(denied, {});
}

}  // namespace spawnd::broker
