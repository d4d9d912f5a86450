#include "policy/model/load/codec.h"

#include "policy/model/keys/key.h"

namespace spawnd::policy {

std::string CodecVersion() {
  std::string version = SPAWND_VERSION;

  const Profile sample = {.secrets = {{"A", {}}}};
  for (const Key& key : Keys())
    absl::StrAppend(&version, " ", key.name, ":", key.field(sample, "A").index());
  return version;
}

void Codec::Transfer(std::string& text) {
  if (reader_) {
    text = std::string(reader_->String());
  } else {
    written_ += WireString(text);
  }
}

void Codec::Transfer(bool& flag) {
  if (!reader_) return written_.push_back(flag ? 1 : 0);
  // The keys that no profile keeps share one flag, which other threads may be reading.
  if (const bool read = reader_->Byte() != 0; read != flag) flag = read;
}

void Codec::Transfer(Profile& profile) {
  // The secrets' names come first, since each has slots of its own.
  (*this)(profile.name, profile.secrets);
  // The broker needs to know which keys were written, but not where.
  std::map<std::string, int> written;
  for (const Slot& slot : SlotsOf(profile)) {
    if (slot.key.name == "secrets") continue;
    std::visit(
        [this](auto* value) { Transfer(*const_cast<std::decay_t<decltype(*value)>*>(value)); },
        slot.Get());
    if (More(!reader_ && profile.origins.Find(slot.Name()))) written[slot.Name()] = 0;
  }
  if (reader_) profile.origins.Add({}, std::move(written));
}

// The rest of these two have rows of their own.
void Codec::Transfer(SecretSource& secret) { (*this)(secret.directory, secret.kind); }
void Codec::Transfer(SshAgent& agent) { (*this)(agent.fingerprints, agent.key_files); }

// Each of these names every field, so it stops compiling when one is added.
void Codec::Transfer(Account& account) {
  auto& [uid, gid, groups, name, group_name, home] = account;
  (*this)(uid, gid, groups, name, group_name, home);
}

void Codec::Transfer(Approver& approver) {
  auto& [name, id] = approver;
  (*this)(name, id);
}

void Codec::Transfer(HostRule& rule) {
  auto& [host, wildcard, port, prefix_bits] = rule;
  (*this)(host, wildcard, port, prefix_bits);
}

void Codec::Transfer(Url& url) {
  auto& [host, path] = url;
  (*this)(host, path);
}

void Codec::Transfer(Login& login) {
  auto& [user, host, port] = login;
  (*this)(user, host, port);
}

void Codec::Transfer(Grant& grant) {
  auto& [from, to, optional] = grant;
  (*this)(from, to, optional);
}

void Codec::Transfer(UpstreamProxy& proxy) {
  auto& [host, port, credentials] = proxy;
  (*this)(host, port, credentials);
}

void Codec::Transfer(CallerRule& rule) {
  auto& [users, groups, profiles, concurrent, user_names, group_names, line] = rule;
  (*this)(users, groups, profiles, concurrent, user_names, group_names, line);
}

void Codec::Transfer(SourceFile& file) {
  auto& [path, text, blanked] = file;
  (*this)(path, text, blanked);
}

void Codec::Transfer(Problem& problem) {
  auto& [file, line, column, message] = problem;
  (*this)(file, line, column, message);
}

void Codec::Transfer(Ceiling& ceiling) {
  auto& [text, profile, bounds, not_remote, not_nested, system_only] = ceiling;
  (*this)(text, profile, bounds, not_remote, not_nested, system_only);
}

void Codec::Transfer(Policy& policy) {
  auto& [callers, profiles, files, hash, include_patterns, not_parsed] = policy;
  (*this)(callers, profiles, files, hash, include_patterns);
}

}  // namespace spawnd::policy
