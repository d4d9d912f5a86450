#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/cpp/connection.h"
#include "spawnd/client.h"

namespace spawnd {

// Members are destroyed last to first: the call is cancelled before the worker can see its
// descriptors close, and the connection outlives the call.
struct Worker::State {
  std::shared_ptr<client::Connection> connection;
  v1::Started started;
  Backend backend;
  std::optional<SandboxUse> sandbox;
  client::Descriptors descriptors;
  std::optional<Client> detached_from;  // Set if it is detached. It then has no `events`.
  absl::Time timeout_time = absl::InfiniteFuture();  // By MonotonicNow().

  std::mutex notices_mutex;
  std::vector<Notice> notices;

  std::mutex wait_mutex;  // Guards the rest.
  std::unique_ptr<client::EventStream> events;
  std::optional<Exit> exit;
};

}  // namespace spawnd
