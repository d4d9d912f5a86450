#include "policy/plan/backends/backend.h"

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/keys/key.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

// Whether the profile asks for anything by this key.
bool Asks(const Slot& slot) {
  const Field value = slot.Get();
  const auto* mode = std::get_if<const Network::Mode*>(&value);
  if (mode == nullptr && !std::holds_alternative<const Lifetime*>(value)) return !slot.IsDefault();
  // The defaults of these would be promises too, so they count wherever they are written.
  return slot.profile.origins.Find(slot.Name()) &&
         (mode == nullptr || **mode != Network::Mode::kHost);
}

// Why a system broker cannot use the profile's backend, or null.
const char* WhyNotForSystem(const Profile& profile) {
  if (BackendOf(profile).has_image) {
    return "A system broker has no right to run an engine: use a per-user broker";
  }
  const Backend& backend = profile.backend;
  if (!backend.user.empty() && !backend.identity.empty() && backend.known_hosts) return nullptr;
  return "A system broker lends nobody root's own keys: set backend.user, identity and known_hosts";
}

}  // namespace

std::string BackendTarget(const Access& access) {
  const Backend& backend = access.profile.backend;
  if (!BackendOf(access.profile).logs_in) return backend.image;
  return Login{backend.user.empty() ? access.worker.name : backend.user, backend.host, backend.port}
      .ToString();
}

std::vector<Unenforceable> UnenforceableKeys(const Profile& profile, bool system) {
  std::vector<Unenforceable> found;
  const BackendRow& backend = BackendOf(profile);
  const auto refuse = [&](const std::string& key, const char* fix) {
    found.push_back(
        {key, absl::StrCat("profile ", Quoted(profile.name), " sets ", key, ", which the ",
                           backend.name, " backend cannot enforce. ", fix, ".")});
  };
  const char* why = system && !backend.uses_launcher ? WhyNotForSystem(profile) : nullptr;
  if (why != nullptr) refuse("backend.type", why);
  for (const Slot& slot : SlotsOf(profile)) {
    const Support& support = slot.key.backends;
    // The parser has refused the keys of other types of backend.
    if (support.Has(backend.type) || slot.key.table() == "backend" || !Asks(slot)) continue;
    refuse(slot.Name(), support.fix());
  }
  return found;
}

Strings Guarantees(const Profile& profile) {
  Strings names = {"Empty start", "Own secrets",    "Known caller",
                   "One answer",  "No stale state", "Agent by choice",
                   "Fail closed", "Quiet secrets",  "Nothing left"};
  if (BackendOf(profile).remote) {
    // Nothing parts two workers in one remote account, or holds one that leaves its process group.
    std::erase(names, "Own secrets");
    std::erase(names, "Nothing left");
  } else if (profile.git.guard) {
    names.emplace_back("Safe workspace");
  }
  if (HasPlaceholders(profile)) names.emplace_back("Scoped use");
  return names;
}

}  // namespace spawnd::policy
