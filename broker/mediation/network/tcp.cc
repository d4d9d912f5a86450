#include "broker/mediation/network/tcp.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>
#include <memory>

#include "base/net/hosts.h"
#include "base/status.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxAddresses = 16;
constexpr absl::Duration kHeadStart = absl::Milliseconds(250);
constexpr absl::Duration kConnectLimit = absl::Seconds(30);
constexpr int kPortAttempts = 8;

union Address {
  sockaddr any;
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;

  socklen_t size() const { return any.sa_family == AF_INET ? sizeof(ipv4) : sizeof(ipv6); }
};

// The family is AF_UNSPEC if `text` is no address.
Address Parse(const std::string& text, int port) {
  Address address = {.ipv6 = {}};
  if (inet_pton(AF_INET, text.c_str(), &address.ipv4.sin_addr) == 1) {
    address.ipv4.sin_family = AF_INET;
    address.ipv4.sin_port = htons(port);
  } else if (inet_pton(AF_INET6, text.c_str(), &address.ipv6.sin6_addr) == 1) {
    address.ipv6.sin6_family = AF_INET6;
    address.ipv6.sin6_port = htons(port);
  }
  return address;
}

void SetEnd(const Address& end, __be32* address, __be16& port) {
  if (end.any.sa_family == AF_INET) {
    memcpy(address, &end.ipv4.sin_addr, sizeof(in_addr));
    port = end.ipv4.sin_port;
  } else {
    memcpy(address, &end.ipv6.sin6_addr, sizeof(in6_addr));
    port = end.ipv6.sin6_port;
  }
}

// Returns 0 or an errno.
int Listen(const char* host, int& port, std::vector<UniqueFd>& listeners) {
  Address address = Parse(host, port);
  socklen_t size = address.size();
  const int on = 1;
  UniqueFd fd = NewTcpSocket(address.any.sa_family);
  if (!fd.valid() || setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(fd.get(), &address.any, size) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), &address.any, &size) != 0) {
    return errno;
  }
  port = ntohs(address.any.sa_family == AF_INET ? address.ipv4.sin_port : address.ipv6.sin6_port);
  listeners.push_back(std::move(fd));
  return 0;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> LookUp(const std::string& name) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(name.c_str(), nullptr, &hints, &first); error != 0) {
    return absl::UnavailableError(absl::StrCat("cannot look it up: ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* next = first; next != nullptr; next = next->ai_next) {
    char text[NI_MAXHOST];
    if (addresses.size() < kMaxAddresses &&
        getnameinfo(next->ai_addr, next->ai_addrlen, text, sizeof(text), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      addresses.emplace_back(text);
    }
  }
  return addresses;
}

UniqueFd NewTcpSocket(int family) {
  return UniqueFd(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

bool IsOwnAddress(const std::string& address) {
  ifaddrs* first = nullptr;
  bool own = getifaddrs(&first) != 0;
  for (const ifaddrs* next = first; next != nullptr; next = next->ifa_next) {
    char text[NI_MAXHOST];
    own |= next->ifa_addr != nullptr &&
           getnameinfo(next->ifa_addr, sizeof(Address), text, sizeof(text), nullptr, 0,
                       NI_NUMERICHOST) == 0 &&
           (address == text || LeadsTo(address) == text);
  }
  freeifaddrs(first);
  return own;
}

bool BindToLoopback(int socket, int port) {
  const Address address = Parse("127.0.0.1", port);
  return bind(socket, &address.any, address.size()) == 0;
}

absl::StatusOr<UniqueFd> ConnectTcp(const std::vector<std::string>& addresses, int port,
                                    absl::FunctionRef<UniqueFd(int family)> new_socket,
                                    const Event& given_up) {
  const absl::Time deadline = MonotonicNow() + kConnectLimit;
  std::vector<UniqueFd> trying;
  int error = 0;
  for (auto next = addresses.begin(); !given_up.raised() && MonotonicNow() < deadline;) {
    if (next != addresses.end()) {
      const Address address = Parse(*next++, port);
      UniqueFd fd = new_socket(address.any.sa_family);
      if (fd.valid() && connect(fd.get(), &address.any, address.size()) == 0) return fd;
      if (!fd.valid() || errno != EINPROGRESS) {
        // That the machine has no IPv6 says less than a refusal over IPv4.
        if (error == 0) error = errno;
        continue;
      }
      trying.push_back(std::move(fd));
    }
    if (trying.empty()) return absl::UnavailableError(strerror(error));
    std::vector<pollfd> fds = {{given_up.fd(), POLLIN}};
    for (const UniqueFd& fd : trying) fds.push_back({fd.get(), POLLOUT});
    RETURN_IF_ERROR(
        PollUntil(fds, next == addresses.end() ? deadline : MonotonicNow() + kHeadStart));
    for (size_t i = 0; i < trying.size(); ++i) {
      if (fds[i + 1].revents == 0) continue;
      socklen_t size = sizeof(error);
      if (getsockopt(trying[i].get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error == 0) {
        return std::move(trying[i]);
      }
      trying[i].Reset();
    }
    std::erase_if(trying, [](const UniqueFd& fd) { return !fd.valid(); });
  }
  return absl::DeadlineExceededError("it did not answer in 30 s");
}

absl::StatusOr<std::vector<UniqueFd>> ListenOnHost(int& port) {
  for (int attempt = 1;; ++attempt) {
    std::vector<UniqueFd> listeners;
    int got = port;
    int error = Listen("127.0.0.1", got, listeners);
    if (error == 0) error = Listen("::1", got, listeners);
    if (error == 0 || (!listeners.empty() && (error == EAFNOSUPPORT || error == EADDRNOTAVAIL))) {
      port = got;
      return listeners;
    }
    if (port != 0 || attempt == kPortAttempts) return absl::UnavailableError(strerror(error));
  }
}

absl::StatusOr<uid_t> OwnerOfPeer(int connection) {
  constexpr uint32_t kLoopbackIndex = 1;
  Address own = {.ipv6 = {}};
  Address peer = {.ipv6 = {}};
  socklen_t size = sizeof(Address);
  RETURN_IF_ERROR(Check(getsockname(connection, &own.any, &size), "it has closed"));
  RETURN_IF_ERROR(Check(getpeername(connection, &peer.any, &size), "it has closed"));
  struct {
    nlmsghdr header;
    inet_diag_req_v2 request;
  } question = {{.nlmsg_len = sizeof(question),
                 .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                 .nlmsg_flags = NLM_F_REQUEST},
                {.sdiag_family = static_cast<uint8_t>(peer.any.sa_family),
                 .sdiag_protocol = IPPROTO_TCP,
                 .idiag_states = ~0U}};
  inet_diag_sockid& id = question.request.id;
  SetEnd(peer, id.idiag_src, id.idiag_sport);
  SetEnd(own, id.idiag_dst, id.idiag_dport);
  id.idiag_if = kLoopbackIndex;
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  struct {
    nlmsghdr header;
    inet_diag_msg found;
  } answer = {};
  // The kernel has answered by the time that send() returns.
  const UniqueFd kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!kernel.valid() || send(kernel.get(), &question, sizeof(question), 0) < 0 ||
      recv(kernel.get(), &answer, sizeof(answer), MSG_DONTWAIT) < 0) {
    return ErrnoError("cannot ask the kernel");
  }
  // For want of that socket the kernel offers a listener on its port, and gives a closed one uid 0.
  const inet_diag_msg& found = answer.found;
  if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || found.id.idiag_dport != id.idiag_dport ||
      (found.idiag_inode == 0 && found.idiag_uid == 0)) {
    return absl::NotFoundError("it has closed already, or the kernel lacks tcp_diag");
  }
  return found.idiag_uid;
}

}  // namespace spawnd::broker
