#pragma once

#include <cstring>
#include <optional>
#include <type_traits>

#include "base/ipc/frame.h"
#include "base/ssh/wire.h"
#include "policy/model/load/load.h"

namespace spawnd::policy {

// Carries a policy between spawnd-policy and the broker of the same build, as a run of strings. The
// same code writes and reads, and a profile's fields come from the table of keys, so a new key
// needs nothing here unless its type is new.
class Codec {
 public:
  Codec() = default;
  // One that reads `bytes`, which outlive it, into values that are empty.
  explicit Codec(absl::string_view bytes) : reader_(bytes) {}

  template <typename... T>
  void operator()(T&... values) {
    (Transfer(values), ...);
  }

  const std::string& written() const { return written_; }
  bool read_all() const { return reader_ && reader_->done(); }

 private:
  void Transfer(std::string& text);
  void Transfer(bool& flag);
  void Transfer(Profile& profile);
  void Transfer(SecretSource& secret);
  void Transfer(SshAgent& agent);
  void Transfer(Account& account);
  void Transfer(Approver& approver);
  void Transfer(HostRule& rule);
  void Transfer(Url& url);
  void Transfer(Login& login);
  void Transfer(Grant& grant);
  void Transfer(UpstreamProxy& proxy);
  void Transfer(CallerRule& rule);
  void Transfer(SourceFile& file);
  void Transfer(Problem& problem);
  void Transfer(Policy& policy);
  void Transfer(Ceiling& ceiling);

  template <typename T>
  requires std::is_scalar_v<T> || std::is_same_v<T, absl::Duration> || std::is_same_v<T, PortRange>
  void Transfer(T& plain) {
    std::string bytes(reinterpret_cast<const char*>(&plain), sizeof(plain));
    Transfer(bytes);
    bytes.resize(sizeof(plain));
    memcpy(static_cast<void*>(&plain), bytes.data(), sizeof(plain));
  }

  template <typename T>
  void Transfer(std::optional<T>& maybe) {
    bool present = maybe.has_value();
    Transfer(present);
    if (present) Transfer(maybe ? *maybe : maybe.emplace());
  }

  template <typename T>
  void Transfer(std::vector<T>& list) {
    for (size_t i = 0; More(i < list.size()); ++i)
      Transfer(reader_ ? list.emplace_back() : list[i]);
  }

  template <typename T>
  void Transfer(std::map<std::string, T>& map) {
    for (auto next = map.begin(); More(next != map.end());) {
      std::string key = reader_ ? "" : (next++)->first;
      Transfer(key);
      Transfer(map[key]);
    }
  }

  // Comes before each entry, and at the end. A read past the end gives false.
  bool More(bool more) {
    Transfer(more);
    return more;
  }

  std::optional<WireReader> reader_;
  std::string written_;
};

// Names this build's version and rows. A broker can outlive an upgrade of its helpers.
std::string CodecVersion();

template <typename... T>
absl::Status SendValues(int socket, T... values) {
  Codec writer;
  writer(values...);
  return SendFrame(socket, writer.written());
}

template <typename... T>
absl::Status ReceiveValues(int socket, T&... values) {
  // Several times what the largest policy comes to.
  constexpr size_t kMaxBytes = size_t{1} << 30;
  ASSIGN_OR_RETURN(const Frame frame, ReceiveFrame(socket, kMaxBytes));
  Codec reader(frame.bytes);
  reader(values...);
  return reader.read_all() ? absl::OkStatus() : absl::DataLossError("malformed message");
}

}  // namespace spawnd::policy
