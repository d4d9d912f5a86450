#include "broker/mediation/network/tcp.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>
#include <memory>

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

}  // namespace spawnd::broker
