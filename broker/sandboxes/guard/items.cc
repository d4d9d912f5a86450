#include "broker/sandboxes/guard/items.h"

#include <fcntl.h>

#include "absl/algorithm/container.h"
#include "base/daemon/proto_time.h"
#include "base/files.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/secrets/impersonation.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxItemBytes = 8 << 20;
constexpr size_t kMaxListed = 1000;
constexpr size_t kPreviewBytes = 400;

struct Stored {
  v1::GuardResponse::Item shown;
  std::string settings;
  int64_t unix_micros;
};

void ReadItems(int store, std::vector<Stored>& items) {
  const absl::StatusOr<UniqueFd> aside = OpenNoLinks(store, "aside", O_PATH);
  if (!aside.ok()) return;
  for (const std::string& id : ListDirectory(aside->get()).value_or(policy::Strings())) {
    const absl::StatusOr<UniqueFd> file = OpenNoLinks(aside->get(), id, O_RDONLY | O_NONBLOCK);
    const auto bytes = file.ok() ? ReadAll(file->get(), kMaxItemBytes) : file.status();
    git::Item item;
    if (id.starts_with('.') || !bytes.ok() || !item.ParseFromString(*bytes)) continue;
    v1::GuardResponse::Item shown;
    shown.set_id(ToUtf8(id));
    shown.set_path(ToUtf8(item.path().substr(0, kPreviewBytes * 2)));
    shown.set_what(ToUtf8(item.what().substr(0, kPreviewBytes)));
    shown.set_profile(ToUtf8(item.profile().substr(0, kPreviewBytes)));
    shown.set_preview(ToUtf8(item.content().substr(0, kPreviewBytes)));
    ToProto(absl::FromUnixMicros(item.unix_micros()), shown.mutable_time());
    items.push_back({std::move(shown), item.settings().substr(0, 32), item.unix_micros()});
  }
}

// Each uid that the caller's workers run as has a store, which only it can read.
std::vector<Stored> ListItems(const policy::BrokerConfig& config, uid_t caller) {
  std::vector<Stored> items;
  const std::string directory = absl::StrCat(config.state_dir, "/guard/", caller);
  for (const std::string& name : policy::LocalHost().List(directory).value_or(policy::Strings())) {
    const auto store = OpenNoLinks(AT_FDCWD, absl::StrCat(directory, "/", name, "/store"), O_PATH);
    struct stat info;
    if (!store.ok() || fstat(store->get(), &info) != 0) continue;
    ActAs({info.st_uid, info.st_gid}, config, [&] {
      ReadItems(store->get(), items);
    }).IgnoreError();
  }
  absl::c_sort(items,
               [](const Stored& a, const Stored& b) { return a.unix_micros < b.unix_micros; });
  return items;
}

}  // namespace

absl::StatusOr<v1::GuardResponse> AnswerGuardRequest(
    Guards& guards, const policy::BrokerConfig& config, uid_t caller,
    const v1::GuardRequest& request,
    absl::FunctionRef<absl::Status(const v1::GuardResponse::Item&)> before_restoring) {
  std::vector<Stored> items = ListItems(config, caller);
  v1::GuardResponse response;
  if (const std::string& id = request.restore(); !id.empty()) {
    const auto item =
        absl::c_find_if(items, [&](const Stored& each) { return each.shown.id() == id; });
    const auto settings = guards.StoredSettings(item == items.end() ? "" : item->settings);
    if (item == items.end() || !settings.ok() || settings->caller() != caller) {
      return Refuse(reason::kUnknownItem, "nothing with the id ", Quoted(id),
                    " is set aside. Name one that `spawnctl guard list` shows.");
    }
    RETURN_IF_ERROR(before_restoring(item->shown));
    git::Begin begin;
    begin.set_restore(id);
    RETURN_IF_ERROR(guards.Reopen(*settings, begin).status());
    *response.mutable_restored() = item->shown;
    items.erase(item);
  }
  for (const Stored& item : std::span(items).last(std::min(items.size(), kMaxListed))) {
    *response.add_items() = item.shown;
  }
  return response;
}

}  // namespace spawnd::broker
