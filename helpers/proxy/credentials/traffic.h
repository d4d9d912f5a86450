#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "helpers/proxy/broker_link.h"

namespace spawnd::proxy {

using Record = FromProxy::Record;

// Has each connection and each use of a secret put in the audit log. Those of a busy worker are
// summed up.
class Traffic {
 public:
  // One request or connection, which is recorded when this ends.
  class Entry {
   public:
    Entry(Traffic& traffic, Record use);
    // The record has the bytes that pass through `stream` meanwhile.
    Entry(Traffic& traffic, const Endpoint& endpoint, const Stream& stream);
    Entry(const Entry&) = delete;
    ~Entry() { Close(); }

    void Close();
    // `stream` has taken over from the one that it was made with.
    void Follow(const Stream& stream) { stream_ = &stream; }

    Record record;

   private:
    Traffic& traffic_;
    const Stream* stream_ = nullptr;
    uint64_t sent_ = 0;
    uint64_t received_ = 0;
  };

  Traffic(const Executor& executor, BrokerLink& broker)
      : broker_(broker), timer_(executor), soon_(executor) {}

  // Returns once the log has a use of this secret at this host, or throws a Refusal.
  Task<> Announce(Record use);

  // The sandbox has ended, so no sum waits any more.
  void Hurry();
  // And this process may be killed, so what is still going on is recorded as it stands.
  void CloseAll();

 private:
  // How many records may be written one by one.
  struct Allowance {
    bool Take();
    double left = 256;
    Clock::time_point counted = Clock::now();
  };

  void Add(Record record);
  void Post(Record record);
  void PostSoon(Record record);
  void PostSingles();
  void Flush();

  BrokerLink& broker_;
  boost::asio::steady_timer timer_;
  boost::asio::steady_timer soon_;
  std::vector<Record> singles_;
  std::set<Entry*> open_;
  std::set<std::string> announced_;
  std::set<std::string> announcing_;
  // Each kind has its own, or a flood of reads could bury a write.
  enum Kind { kConnection, kRead, kWrite, kPush };
  std::map<Kind, Allowance> allowances_;
  std::map<Kind, std::map<std::string, Record>> sums_;
  bool hurried_ = false;
};

}  // namespace spawnd::proxy
