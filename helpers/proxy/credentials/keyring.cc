#include "helpers/proxy/credentials/keyring.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/placeholder.h"
#include "helpers/proxy/formats/sigv4.h"
#include "helpers/proxy/formats/tokens.h"
#include "helpers/proxy/permits.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kHiddenGenerations = 4;

requests::Rules RulesOf(const Settings::Placeholder& entry) {
  requests::Rules rules;
  if (entry.has_requests())
    rules.requests.emplace(entry.requests().begin(), entry.requests().end());
  rules.ask.assign(entry.ask().begin(), entry.ask().end());
  for (const Settings::Push& one : entry.ask_push())
    rules.ask_push[one.repository()] = {one.refs().begin(), one.refs().end()};
  if (!entry.has_git()) return rules;
  rules.fetch.emplace(entry.fetch().begin(), entry.fetch().end());
  auto& push = rules.push.emplace();
  for (const Settings::Push& one : entry.push())
    push[one.repository()] = {one.refs().begin(), one.refs().end()};
  return rules;
}

std::vector<std::string> SecretsIn(const Settings::Placeholder& entry) {
  if (entry.kind() != Settings::Placeholder::AWS) return {entry.value()};
  try {
    const Lease lease = ReadLease(entry.value());
    return {lease.key_id, lease.secret_key, lease.session_token};
  } catch (const Refusal&) {
    return {};  // None of it will be sent.
  }
}

}  // namespace

Credential::Credential(Settings::Placeholder described)
    : entry(std::move(described)), scope(RulesOf(entry)) {}

bool Credential::SwapsIn(absl::string_view place) const {
  return absl::c_any_of(entry.swap_in(), [place](const std::string& one) {
    return one.starts_with("header:") ? absl::EqualsIgnoreCase(one, place) : one == place;
  });
}

void Keyring::Update(const Settings& settings) {
  Settings bare;
  for (const Settings::Placeholder& entry : settings.placeholders()) {
    (*bare.add_placeholders() = entry).clear_value();
    if (!entry.value().empty()) Hide(entry.name(), SecretsIn(entry));
  }
  if (std::string text = bare.SerializeAsString(); std::exchange(described_, text) == text) return;
  ++epoch_;
  credentials_.clear();
  for (const Settings::Placeholder& entry : bare.placeholders())
    credentials_.push_back(std::make_shared<Credential>(entry));
  std::erase_if(hidden_, [this](const auto& named) { return Named(named.first) == nullptr; });
  needles_.reset();
}

std::vector<SharedCredential> Keyring::At(const Endpoint& endpoint) const {
  std::vector<SharedCredential> found;
  absl::c_copy_if(credentials_, std::back_inserter(found),
                  [&endpoint](const SharedCredential& one) {
                    return IsSwappedAt(one->entry, endpoint) || IsIssuedAt(one->entry, endpoint);
                  });
  return found;
}

bool Keyring::IsExclusive(const Endpoint& endpoint) const {
  return absl::c_any_of(credentials_, [&endpoint](const SharedCredential& one) {
    return one->entry.exclusive() && IsSwappedAt(one->entry, endpoint);
  });
}

SharedCredential Keyring::OwnerOf(const std::string& id) const {
  for (const SharedCredential& one : credentials_) {
    const size_t digits = one->is_login()            ? kOwnerDigits
                          : one->entry.from_caller() ? kSandboxIdDigits
                                                     : id.size();
    if (one->entry.id().compare(0, digits, id, 0, digits) == 0) return one;
  }
  return nullptr;
}

SharedCredential Keyring::Named(const std::string& name) const {
  const auto found = absl::c_find_if(
      credentials_, [&name](const SharedCredential& one) { return one->entry.name() == name; });
  return found == credentials_.end() ? nullptr : *found;
}

void Keyring::Hide(const std::string& name, std::vector<std::string> values) {
  auto& generations = hidden_[name];
  if (!generations.empty() && generations.back() == values) return;
  generations.push_back(std::move(values));
  if (generations.size() > kHiddenGenerations) generations.pop_front();
  needles_.reset();
}

std::shared_ptr<const Needles> Keyring::needles() {
  if (needles_ != nullptr) return needles_;
  const auto fresh = std::make_shared<Needles>();
  for (const auto& [name, generations] : hidden_) {
    for (const std::vector<std::string>& values : generations) {
      for (const std::string& value : values) fresh->Add(value);
    }
  }
  return needles_ = fresh;
}

}  // namespace spawnd::proxy
