// spawnd-connect HOST PORT: joins its standard input and output to a tunnel through the sandbox's
// proxy. It is ssh's ProxyCommand, runs with a worker's rights, and is static to suit any image.
//
// spawnd-connect --git-credential get: git's credential helper, which asks the proxy for the
// placeholder that suits a repository.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string>
#include <string_view>

#include "base/inside.h"

namespace {

constexpr size_t kMaxHeadBytes = 16 << 10;

bool Write(int to, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(to, bytes.data(), bytes.size());
    if (written < 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

void Copy(int from, int to) {
  static char buffer[64 << 10];
  for (ssize_t got = 0; (got = read(from, buffer, sizeof(buffer))) > 0;) {
    if (!Write(to, std::string_view(buffer, got))) return;
  }
}

// Byte by byte, because the server's greeting may follow at once. Empty if it is cut short.
std::string ReadHead(int from) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n"); head += byte) {
    if (head.size() == kMaxHeadBytes || read(from, &byte, 1) != 1) return "";
  }
  return head;
}

int Fail(const char* what, const char* why) {
  (void)fprintf(stderr, "spawnd-connect: %s: %s\n", what, why);
  return 1;
}

int Relay(int tunnel) {
  const pid_t sender = fork();
  if (sender < 0) return Fail("cannot fork", strerror(errno));
  if (sender == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(STDOUT_FILENO);
    Copy(STDIN_FILENO, tunnel);
    shutdown(tunnel, SHUT_WR);
    return 0;
  }
  Copy(tunnel, STDOUT_FILENO);
  kill(sender, SIGKILL);
  return 0;
}

// Returns the connection, or -1.
int AskProxy(const std::string& request, const std::string& host) {
  const sockaddr_in proxy = {.sin_family = AF_INET,
                             .sin_port = htons(spawnd::kProxyPort),
                             .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  const int on = 1;
  const bool sent = fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0 &&
                    connect(fd, reinterpret_cast<const sockaddr*>(&proxy), sizeof(proxy)) == 0 &&
                    Write(fd, request + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n");
  return sent ? fd : -1;
}

std::string ReadToEnd(int from) {
  std::string text;
  char buffer[4096];
  for (ssize_t got = 0; (got = read(from, buffer, sizeof(buffer))) > 0;) text.append(buffer, got);
  return text;
}

// Of git's lines of KEY=VALUE.
std::string ValueOf(const std::string& lines, const std::string& key) {
  const size_t at = ("\n" + lines).find("\n" + key + "=");
  if (at == std::string::npos) return "";
  return lines.substr(at, lines.find('\n', at) - at).substr(key.size() + 1);
}

std::string PercentEncoded(const std::string& text) {
  constexpr char kDigits[] = "0123456789ABCDEF";
  std::string encoded;
  for (const unsigned char c : text) {
    if (c > ' ' && c < 0x7f && strchr("\"#%<>?\\^`{|}", c) == nullptr) {
      encoded += static_cast<char>(c);
    } else {
      encoded += {'%', kDigits[c >> 4], kDigits[c & 15]};
    }
  }
  return encoded;
}

// Git goes on to ask elsewhere if this prints nothing.
int OfferToGit(std::string_view action) {
  const std::string asked = ReadToEnd(STDIN_FILENO);
  if (action != "get" || ValueOf(asked, "protocol") != "https") return 0;
  const std::string host = spawnd::kGitCredentialHost;
  const std::string place = PercentEncoded(ValueOf(asked, "host") + "/" + ValueOf(asked, "path"));
  const int proxy = AskProxy("GET http://" + host + "/" + place, host);
  if (proxy < 0) return Fail("cannot reach the sandbox's proxy", strerror(errno));

  if (!ReadHead(proxy).starts_with("HTTP/1.1 200")) return Fail("git", "the proxy gave no answer.");
  const std::string offer = ReadToEnd(proxy);
  if (offer.empty()) return 0;
  // A name in the URL or the settings wins.
  const std::string user = ValueOf(ValueOf(asked, "username").empty() ? offer : asked, "username");
  const std::string lines = "username=" + user + "\npassword=" + ValueOf(offer, "password") + "\n";
  return Write(STDOUT_FILENO, lines) ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 3 && std::string_view(argv[1]) == "--git-credential") return OfferToGit(argv[2]);
  if (argc != 3 || strpbrk(argv[1], " \r\n") != nullptr || strpbrk(argv[2], " \r\n") != nullptr) {
    return Fail("usage", "spawnd-connect HOST PORT, in a sandbox whose network.mode is \"proxy\"");
  }
  const std::string host = argv[1];
  const bool bracket = host.find(':') != std::string::npos && !host.starts_with('[');
  const std::string target = (bracket ? "[" + host + "]" : host) + ":" + argv[2];

  const int tunnel = AskProxy("CONNECT " + target, target);
  if (tunnel < 0) return Fail("cannot reach the sandbox's proxy", strerror(errno));
  const std::string head = ReadHead(tunnel);
  if (head.empty()) return Fail(target.c_str(), "the proxy gave no answer. Try again.");
  if (head.starts_with("HTTP/1.1 200") || head.starts_with("HTTP/1.0 200")) return Relay(tunnel);
  // The body gives the cause and the fix.
  Fail(target.c_str(), head.substr(0, head.find('\r')).c_str());
  shutdown(tunnel, SHUT_WR);
  Copy(tunnel, STDERR_FILENO);
  return 1;
}
