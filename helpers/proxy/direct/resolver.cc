#include "helpers/proxy/direct/resolver.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <sys/socket.h>

#include <boost/asio/use_awaitable.hpp>

#include "base/inside.h"

namespace spawnd::proxy {

Task<> Resolver::Serve(UniqueFd socket) {
  socket_.assign(socket.Release());
  while (true) {
    co_await socket_.async_wait(boost::asio::posix::descriptor_base::wait_read,
                                boost::asio::use_awaitable);
    // A few at a time, so that a flood holds up no connection.
    for (int turn = 0; turn < 8; ++turn) {
      std::string bytes(size_t{4} * NS_PACKETSZ, '\0');
      sockaddr_in client;
      iovec part = {bytes.data(), bytes.size()};
      msghdr message = {
          .msg_name = &client, .msg_namelen = sizeof(client), .msg_iov = &part, .msg_iovlen = 1};
      const ssize_t size = recvmsg(socket_.native_handle(), &message, MSG_DONTWAIT);
      if (size < 0) break;
      bytes.resize(size);
      const std::optional<DnsQuery> query = DnsQuery::Read(bytes);
      if (!query) continue;
      bytes = co_await Answer(*query);
      part = {bytes.data(), bytes.size()};
      // If there is no room, the client asks again.
      sendmsg(socket_.native_handle(), &message, MSG_DONTWAIT);
    }
  }
}

void Resolver::Stop() {
  boost::system::error_code ignored;
  socket_.close(ignored);
}

Task<std::string> Resolver::Answer(const DnsQuery& query) {
  const std::string& name = query.name();
  if (name == "localhost" || name.ends_with(".localhost")) co_return query.Found(INADDR_LOOPBACK);
  const std::optional<Endpoint> plain = SplitAuthority(name, 1);
  if (plain && plain->host == name && MayOpenAnyPort(broker_.settings(), name))
    co_return query.Found(broker_.addresses.AddressOf(name));
  // Programs ask for these by the way, and no entry would give them an answer.
  const bool names_no_host = name.empty() || name.starts_with('_') || name.ends_with(".arpa");
  if (names_no_host) co_return query.NoSuchName();
  if (name != refused_ || ++asked_by_type_[query.type()] > 2 ||
      Clock::now() > refused_at_ + std::chrono::seconds(1)) {
    refused_ = name;
    asked_by_type_ = {{query.type(), 1}};
    co_await broker_.ReportRefused(name);
    refused_at_ = Clock::now();
  }
  co_return query.NoSuchName();
}

std::optional<Endpoint> RedirectedFrom(int socket, const Settings& settings) {
  sockaddr_in address;
  socklen_t size = sizeof(address);
  char text[INET_ADDRSTRLEN];
  if (getsockopt(socket, SOL_IP, kOriginalDestination, &address, &size) != 0) return std::nullopt;
  Endpoint endpoint = {inet_ntop(AF_INET, &address.sin_addr, text, sizeof(text)),
                       ntohs(address.sin_port)};
  if (!endpoint.host.starts_with("127.")) return endpoint;
  if (endpoint.port == kProxyPort) return std::nullopt;
  // The worker has looked that name up by itself.
  if (MayOpen(settings, {"localhost", endpoint.port})) endpoint.host = "localhost";
  return endpoint;
}

}  // namespace spawnd::proxy
