#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/daemon/mutex.h"
#include "base/secret.h"
#include "policy/model/env/environment.h"

namespace spawnd::broker {

// Blanks secret values in a caller's text before it is logged or listed.
class Redactor {
 public:
  // Knows the secrets in `environment`, and those that `outer` does, if it is not null.
  Redactor(const policy::Environment& environment, std::shared_ptr<const Redactor> outer);

  // Knows only those of `outer` until it learns more.
  explicit Redactor(std::shared_ptr<const Redactor> outer) : outer_(std::move(outer)) {}

  // Adds the values that `other` was made from. Past a limit it forgets the oldest.
  void Learn(const Redactor& other);
  // Adds a placeholder's new value. These push out only each other, never one that a worker holds.
  void LearnRefreshed(const Secret& value);
  // Adds only the hashes of `other`'s values, which blank the same but more slowly.
  void LearnHashes(const Redactor& other);

  std::string Blank(const std::string& text) const;

 private:
  void Mark(const std::string& text, std::vector<bool>& secret) const;

  mutable Mutex mutex_;
  std::vector<Secret> values_ ABSL_GUARDED_BY(mutex_);
  std::vector<Secret> refreshed_ ABSL_GUARDED_BY(mutex_);
  std::map<size_t, std::set<size_t>> hashes_ ABSL_GUARDED_BY(mutex_);  // By length.
  const std::shared_ptr<const Redactor> outer_;
};

// `secrets` may be null.
inline std::string Blank(const std::shared_ptr<const Redactor>& secrets, const std::string& text) {
  return secrets == nullptr ? text : secrets->Blank(text);
}

}  // namespace spawnd::broker
