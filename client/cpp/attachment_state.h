#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "client/cpp/connection.h"
#include "spawnd/client.h"

// In each of these, the connection outlives the call.
namespace spawnd {

struct Attachment::State {
  // Makes the call, and waits for Started.
  absl::Status Join(const std::string& spawn_id, const AttachOptions& options);
  absl::Status Send(const v1::ExecRequest& request);

  std::shared_ptr<client::Connection> connection;
  std::unique_ptr<client::LongCall<v1::ExecEvent>> call;
  v1::Started started;
  std::atomic<uint64_t> offset = 0;
};

struct Watcher::State {
  std::shared_ptr<client::Connection> connection;
  std::unique_ptr<client::LongCall<v1::WatchEvent>> call;
  std::optional<v1::WatchEvent> first;  // Until Next has returned it.
};

}  // namespace spawnd
