#include "broker/secrets/redactor.h"

#include <algorithm>
#include <cstring>

#include "absl/hash/hash.h"
#include "absl/strings/ascii.h"

namespace spawnd::broker {
namespace {

// Env files also hold values such as "1", and blanking those would leave nothing to read.
constexpr size_t kShortestSecret = 4;
constexpr size_t kMaxOldValues = 256;

size_t HashOf(absl::string_view text) { return absl::Hash<absl::string_view>()(text); }

}  // namespace

Redactor::Redactor(const policy::Environment& environment, std::shared_ptr<const Redactor> outer)
    : outer_(std::move(outer)) {
  for (const std::string& name : environment.secret_names) {
    const bool filed = environment.files.contains(name);
    if (!environment.variables.contains(name)) continue;  // A login has none.
    absl::string_view value = (filed ? environment.files : environment.variables).at(name).Reveal();
    if (filed) value = absl::StripAsciiWhitespace(value);
    if (value.size() >= kShortestSecret) values_.emplace_back(value);
  }
}

void Redactor::Learn(const Redactor& other) {
  std::vector<Secret> added;
  MutexLock theirs(other.mutex_);
  added.reserve(other.values_.size());
  for (const Secret& value : other.values_) added.push_back(value.Clone());
  theirs.Unlock();
  std::set<absl::string_view> again;
  for (const Secret& value : added) again.insert(value.Reveal());
  const MutexLock lock(mutex_);
  std::erase_if(values_, [&again](const Secret& value) { return again.contains(value.Reveal()); });
  if (values_.size() > kMaxOldValues) values_.erase(values_.begin(), values_.end() - kMaxOldValues);
  std::ranges::move(added, std::back_inserter(values_));
}

void Redactor::LearnRefreshed(const Secret& value) {
  const MutexLock lock(mutex_);
  std::erase(refreshed_, value);
  if (refreshed_.size() > kMaxOldValues) refreshed_.erase(refreshed_.begin());
  if (value.size() >= kShortestSecret) refreshed_.push_back(value.Clone());
}

void Redactor::LearnHashes(const Redactor& other) {
  std::map<size_t, std::set<size_t>> added;
  MutexLock theirs(other.mutex_);
  for (const Secret& value : other.values_) added[value.size()].insert(HashOf(value.Reveal()));
  theirs.Unlock();
  const MutexLock lock(mutex_);
  for (auto& [size, hashes] : added) {
    if (hashes_[size].size() > kMaxOldValues) hashes_[size].clear();
    hashes_[size].merge(hashes);
  }
}

void Redactor::Mark(const std::string& text, std::vector<bool>& secret) const {
  if (outer_ != nullptr) outer_->Mark(text, secret);
  const MutexLock lock(mutex_);
  for (const auto& [size, hashes] : hashes_) {
    for (size_t from = 0; from + size <= text.size(); ++from) {
      if (hashes.contains(HashOf({&text[from], size})))
        std::fill_n(secret.begin() + from, size, true);
    }
  }
  const auto mark = [&](const Secret& value) {
    for (size_t from = 0;;) {
      const void* found =
          memmem(text.data() + from, text.size() - from, value.Reveal().data(), value.size());
      if (found == nullptr) break;
      from = static_cast<const char*>(found) - text.data();
      std::fill_n(secret.begin() + from, value.size(), true);
      from += value.size();
    }
  };
  std::ranges::for_each(values_, mark);
  std::ranges::for_each(refreshed_, mark);
}

std::string Redactor::Blank(const std::string& text) const {
  // Marked first, so that values which overlap are all covered.
  std::vector<bool> secret(text.size());
  Mark(text, secret);
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!secret[i]) {
      result += text[i];
    } else if (i == 0 || !secret[i - 1]) {
      result += "[secret]";
    }
  }
  return result;
}

}  // namespace spawnd::broker
