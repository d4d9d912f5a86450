#include "policy/model/keys/comparison.h"

#include "absl/algorithm/container.h"
#include "base/paths.h"

namespace spawnd::policy {

std::vector<Gain> GainsOver(Granted a, Granted b, RealPath real,
                            absl::FunctionRef<bool(const Key&)> wanted) {
  const Profile blank;
  std::vector<Gain> gains;
  for (const Slot& slot : SlotsOf(b.profile)) {
    const Key& key = slot.key;
    // A secret that `a` lacks is one gain, of the row "secrets".
    const bool new_secret = !slot.secret.empty() && !a.profile.secrets.contains(slot.secret);
    if (new_secret || !key.in_use(b.profile) || !wanted(key)) continue;
    // What the modes of `a` leave unused counts as not written.
    const bool written = key.in_use(a.profile) || !slot.secret.empty();
    Comparison comparison = {a.profile, b.profile, a.worker, b.worker, real, slot, gains};
    key.compare(comparison, key.field(written ? a.profile : blank, slot.secret), slot.Get());
  }
  return gains;
}

bool CoversPath(const Strings& directories, const std::string& path) {
  return absl::c_any_of(directories, [&](const std::string& dir) { return IsWithin(path, dir); });
}

Strings OwnNames(const Profile& profile) {
  Strings names = profile.env.allow;
  for (const auto& [name, secret] : profile.secrets)
    absl::c_copy(secret.Variables(name), std::back_inserter(names));
  return names;
}

Binds BindsOf(Granted granted, RealPath real) {
  const Profile& profile = granted.profile;
  const bool container = BackendOf(profile).has_image;
  Binds binds;
  if (!container) {
    binds["/usr"] = {"/usr", "/usr"};
    binds["/etc"] = {.target = "/etc", .source = "/etc", .public_only = true};
  }
  const auto add = [&](const Grant& grant, const char* key, bool writable) {
    const std::string source = real(grant.from);
    const bool in_place = grant.to == grant.from && (!container || source == grant.from);
    const std::optional<Bind> seen = SeenAt(binds, source);
    if (in_place && !writable && seen && seen->source == source && !seen->public_only) return;
    const std::string& target = in_place ? source : grant.to;
    binds[target] = {target, source, key, writable};
  };
  for (const Grant& grant : profile.filesystem.read) add(grant, "filesystem.read", false);
  for (const Grant& grant : profile.filesystem.write) add(grant, "filesystem.write", true);
  for (const std::string& dir : profile.env.path) add({dir, dir}, "env.path", false);
  return binds;
}

std::optional<Bind> SeenAt(const Binds& binds, const std::string& target) {
  for (std::string dir = target;; dir = Dirname(dir)) {
    if (const auto found = binds.find(dir); found != binds.end()) {
      Bind bind = found->second;
      bind.source = Rebase(target, dir, bind.source);
      bind.target = target;
      return bind;
    }
    if (dir == Dirname(dir)) return std::nullopt;
  }
}

bool ShowsMore(const std::optional<Bind>& was, const std::optional<Bind>& is) {
  return is && (!was || was->source != is->source || is->writable > was->writable ||
                is->public_only < was->public_only);
}

}  // namespace spawnd::policy
