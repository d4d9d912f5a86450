#pragma once

#include <map>
#include <optional>
#include <string>

#include "helpers/proxy/broker_link.h"
#include "helpers/proxy/dns/query.h"

// For programs that know no proxy.
namespace spawnd::proxy {

// SO_ORIGINAL_DST, whose header clashes with the C library's.
inline constexpr int kOriginalDestination = 80;

// The sandbox's DNS server. It gives each allowed name a made-up address, and asks no other server:
// the broker looks a name up only to connect to it.
class Resolver {
 public:
  explicit Resolver(BrokerLink& broker) : broker_(broker), socket_(broker.executor()) {}

  // Until Stop().
  Task<> Serve(UniqueFd socket);
  void Stop();

 private:
  Task<std::string> Answer(const DnsQuery& query);

  BrokerLink& broker_;
  boost::asio::posix::stream_descriptor socket_;
  // One look-up asks for several types of record, each up to twice, and is one denial.
  std::string refused_;
  std::map<int, int> asked_by_type_;
  Clock::time_point refused_at_;
};

// Where a client of the proxy's port was going, if the kernel has turned it there.
std::optional<Endpoint> RedirectedFrom(int socket, const Settings& settings);

}  // namespace spawnd::proxy
