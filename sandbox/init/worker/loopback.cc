#include "sandbox/init/worker/loopback.h"

#include <linux/netlink.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/ipc/frame.h"
#include "sandbox/init/messages/control.h"

namespace spawnd::sandbox {
namespace {

constexpr int kType = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

// On every address, so that one socket serves 127.0.0.1 and ::1. The sandbox has no others.
absl::StatusOr<UniqueFd> Listen(uint16_t port) {
  const sockaddr_in6 both = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
  const sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
  const int off = 0;
  UniqueFd fd(socket(AF_INET6, kType, 0));
  int result = 0;
  if (fd.valid() && setsockopt(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off)) == 0) {
    result = bind(fd.get(), reinterpret_cast<const sockaddr*>(&both), sizeof(both));
  } else {
    fd.Reset(socket(AF_INET, kType, 0));
    result = bind(fd.get(), reinterpret_cast<const sockaddr*>(&ipv4), sizeof(ipv4));
  }
  if (result == 0 && listen(fd.get(), SOMAXCONN) == 0) return fd;
  return ErrnoError("cannot listen on the sandbox's port ", port);
}

// If the kernel has no such socket, any other stands in, and the broker's use of it fails.
UniqueFd DatagramSocket(int family, int protocol) {
  constexpr int kDatagrams = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
  const int fd = socket(family, kDatagrams, protocol);
  return UniqueFd(fd >= 0 ? fd : socket(AF_UNIX, kDatagrams, 0));
}

}  // namespace

absl::Status ListenOnLoopback(const SandboxSpec& spec, std::vector<UniqueFd>& listeners) {
  for (int i = 0; i < spec.listen_size(); ++i) {
    absl::string_view name = spec.listen(i);
    if (name == kResolverSocket) listeners[i] = DatagramSocket(AF_INET, 0);
    if (name == kRouteSocket) listeners[i] = DatagramSocket(AF_NETLINK, NETLINK_ROUTE);
    if (name == kFilterSocket) listeners[i] = DatagramSocket(AF_NETLINK, NETLINK_NETFILTER);
    int port = 0;
    if (!absl::ConsumePrefix(&name, kTcpPrefix) || !absl::SimpleAtoi(name, &port)) continue;
    if (spec.host_network()) return absl::InternalError("the sandbox has no loopback of its own");
    ASSIGN_OR_RETURN(listeners[i], Listen(port));
  }
  return absl::OkStatus();
}

absl::Status HandOutSockets(int source) {
  RETURN_IF_ERROR(ReceiveFrame(source, 0).status());
  std::vector<UniqueFd> sockets;
  for (const int family : {AF_INET, AF_INET6}) {
    if (UniqueFd fd(socket(family, kType, 0)); fd.valid()) sockets.push_back(std::move(fd));
  }
  return SendFrame(source, "", Numbers(sockets), MSG_DONTWAIT);
}

}  // namespace spawnd::sandbox
