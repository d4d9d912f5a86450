#include "policy/model/policy.h"

namespace spawnd::policy {

struct Origins::Table {
  Place place;
  std::map<std::string, int> lines;
  std::shared_ptr<const Table> parent;
};

void Origins::Add(Place table, std::map<std::string, int> lines) {
  nearest_ = std::make_shared<const Table>(Table{std::move(table), std::move(lines), nearest_});
}

std::optional<Origins::Place> Origins::Find(const std::string& key) const {
  // A backend or a secret replaces its parent's as a whole.
  std::string whole = key.starts_with("backend.") ? "backend" : key;
  if (key.starts_with("secrets.")) whole = key.substr(0, key.find('.', sizeof("secrets")));
  for (const Table* table = nearest_.get(); table != nullptr; table = table->parent.get()) {
    if (key.empty()) return table->place;
    if (const auto line = table->lines.find(key); line != table->lines.end()) {
      return Place{table->place.profile, table->place.file, line->second};
    }
    if (table->lines.contains(whole)) break;
  }
  return std::nullopt;
}

}  // namespace spawnd::policy
