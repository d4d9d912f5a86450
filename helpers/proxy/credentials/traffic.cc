#include "helpers/proxy/credentials/traffic.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace spawnd::proxy {
namespace {

constexpr std::chrono::milliseconds kSoon(20);
constexpr std::chrono::seconds kSumFor(5);
// Of one kind. Past the first, new sums have no path; past the second, nothing but their secret.
constexpr size_t kMostSumsWithPath = 16;
constexpr size_t kMostSums = 48;
constexpr size_t kMostAnnounced = 4096;
// So that a record fits in a frame. The broker cuts each text to half of this, after blanking it.
constexpr size_t kMaxTextBytes = 2048;
constexpr size_t kMaxRefBytesInRecord = 4096;

void Shorten(Record& record) {
  for (std::string* text :
       {record.mutable_path(), record.mutable_method(), record.mutable_audit_id(),
        record.mutable_source(), record.mutable_name()}) {
    if (text->size() > kMaxTextBytes) text->resize(kMaxTextBytes);
  }
}

// All that its sum is of.
std::string KeyOfSum(Record record) {
  record.clear_bytes_sent();
  record.clear_bytes_received();
  record.clear_since_unix_millis();
  return record.SerializeAsString();
}

}  // namespace

Traffic::Entry::Entry(Traffic& traffic, const Endpoint& endpoint, const Stream& stream)
    : Entry(traffic, Record()) {
  record.set_host(endpoint.host);
  record.set_port(endpoint.port);
  stream_ = &stream;
  sent_ = stream.sent();
  received_ = stream.received();
}

Traffic::Entry::Entry(Traffic& traffic, Record use) : record(std::move(use)), traffic_(traffic) {
  record.set_count(1);
  record.set_since_unix_millis(absl::ToUnixMillis(absl::Now()));
  traffic_.open_.insert(this);
}

void Traffic::Entry::Close() {
  if (traffic_.open_.erase(this) == 0) return;
  if (stream_ != nullptr) {
    record.set_bytes_sent(stream_->sent() - sent_);
    record.set_bytes_received(stream_->received() - received_);
  }
  traffic_.Add(record);
}

bool Traffic::Allowance::Take() {
  const Clock::time_point now = Clock::now();
  left = std::min(Allowance().left,
                  left + std::chrono::duration<double>(now - std::exchange(counted, now)).count());
  if (left < 1) return false;
  --left;
  return true;
}

Task<> Traffic::Announce(Record use) {
  const std::string key =
      absl::StrCat(use.name(), " ", use.audit_id(), " ", use.host(), " ", use.port());
  while (announcing_.contains(key)) {
    Signal pause(timer_.get_executor());
    co_await pause.Wait(Clock::now() + std::chrono::milliseconds(1));
  }
  if (announced_.contains(key)) co_return;
  announcing_.insert(key);
  const absl::Cleanup done = [this, &key] { announcing_.erase(key); };
  Shorten(use);
  // The record that follows its reply has them all.
  while (use.refs_size() > 4) use.mutable_refs()->RemoveLast();
  use.set_since_unix_millis(absl::ToUnixMillis(absl::Now()));
  PostSingles();
  const std::string failure = co_await broker_.Record(std::move(use));
  if (!failure.empty())
    throw Refusal(503, "no secret is sent without a record: " + failure, "AUDIT_FAILED");
  if (announced_.size() == kMostAnnounced) announced_.clear();
  announced_.insert(key);
}

void Traffic::Add(Record record) {
  Shorten(record);
  const bool reads = record.method() == "GET" || record.method() == "HEAD";
  const Kind kind = record.name().empty()    ? kConnection
                    : !record.refs().empty() ? kPush
                    : reads                  ? kRead
                                             : kWrite;
  if (hurried_) return Post(std::move(record));
  if (allowances_[kind].Take()) return PostSoon(std::move(record));
  if (sums_.empty()) {
    timer_.expires_after(kSumFor);
    timer_.async_wait([this](boost::system::error_code error) {
      if (!error) Flush();
    });
  }
  std::map<std::string, Record>& sums = sums_[kind];
  if (sums.size() >= kMostSumsWithPath && kind != kConnection && kind != kPush &&
      !sums.contains(KeyOfSum(record)))
    record.set_path("*");
  if (sums.size() >= kMostSums && !sums.contains(KeyOfSum(record))) {
    record.set_host("*");
    record.clear_port();
    record.clear_status();
    record.clear_refs();
    if (kind != kConnection) record.set_method("*");
    if (kind != kConnection) record.set_path("*");
  }
  const auto [entry, is_new] = sums.try_emplace(KeyOfSum(record), record);
  if (is_new) return;
  Record& sum = entry->second;
  sum.set_count(sum.count() + 1);
  sum.set_bytes_sent(sum.bytes_sent() + record.bytes_sent());
  sum.set_bytes_received(sum.bytes_received() + record.bytes_received());
}

// A push of many refs takes several records, of which only the first counts it.
void Traffic::Post(Record record) {
  FromProxy message;
  Record& part = *message.mutable_record() = record;
  part.clear_refs();
  size_t bytes = 0;
  for (std::string& ref : *record.mutable_refs()) {
    bytes += ref.size() + 4;
    part.add_refs(std::move(ref));
    if (bytes < kMaxRefBytesInRecord) continue;
    broker_.Post(message);
    part.clear_refs();
    part.clear_count();
    bytes = 0;
  }
  if (part.count() != 0 || bytes != 0) broker_.Post(message);
}

// The reply is passed on first, so that it does not wait for the broker to wake.
void Traffic::PostSoon(Record record) {
  singles_.push_back(std::move(record));
  if (singles_.size() > 1) return;
  soon_.expires_after(kSoon);
  soon_.async_wait([this](boost::system::error_code error) {
    if (!error) PostSingles();
  });
}

void Traffic::PostSingles() {
  for (Record& record : std::exchange(singles_, {})) Post(std::move(record));
}

void Traffic::Flush() {
  for (auto& [kind, sums] : std::exchange(sums_, {})) {
    for (auto& [key, sum] : sums) Post(std::move(sum));
  }
}

void Traffic::Hurry() {
  hurried_ = true;
  timer_.cancel();
  soon_.cancel();
  PostSingles();
  Flush();
}

void Traffic::CloseAll() {
  while (!open_.empty()) (*open_.begin())->Close();
}

}  // namespace spawnd::proxy
