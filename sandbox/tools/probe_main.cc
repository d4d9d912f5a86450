// spawnd-probe PORT PROXY_PORT HOST [PATH | processes=N | ask=[VARIABLE]=REQUEST]...: says what it
// finds in the sandbox that it runs in, for `spawnctl policy verify`. It prints keys and values,
// each ended by a NUL. It changes nothing, and prints no variable's value and no user's file.

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/inside.h"
#include "base/placeholder.h"
#include "sandbox/tools/probe_calls.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {
namespace {

using std::to_string;

void Say(const std::string& key, const std::string& value) {
  (void)fwrite(key.c_str(), 1, key.size() + 1, stdout);
  (void)fwrite(value.c_str(), 1, value.size() + 1, stdout);
}

std::string Read(int fd, size_t count) {
  std::string text;
  char buffer[4096];
  while (text.size() < count) {
    const ssize_t got = read(fd, buffer, std::min(sizeof(buffer), count - text.size()));
    if (got <= 0) break;
    text.append(buffer, got);
  }
  return text;
}

std::string Content(const std::string& path) {
  return Read(UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC)).get(), 16 << 20);
}

UniqueFd Connect(const void* address, socklen_t size) {
  const auto* generic = static_cast<const sockaddr*>(address);
  UniqueFd fd(socket(generic->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience = {.tv_sec = 10};
  setsockopt(fd.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  return connect(fd.get(), generic, size) == 0 ? std::move(fd) : UniqueFd();
}

UniqueFd ConnectToPort(const char* port) {
  const sockaddr_in address = {
      AF_INET, htons(strtoul(port, nullptr, 10)), {htonl(INADDR_LOOPBACK)}, {}};
  return Connect(&address, sizeof(address));
}

bool IsPlaceholder(std::string_view text) {
  const std::string value =
      text.starts_with(spawnd::kSecretFiles) ? Content(std::string(text)) : std::string(text);
  const size_t mark = value.rfind(spawnd::kPlaceholderMark);
  return value.starts_with(spawnd::kPlainPlaceholder) || value.starts_with(spawnd::kAwsKeyMark) ||
         (mark != value.npos &&
          value.size() - mark == spawnd::kPlaceholderMark.size() + spawnd::kPlaceholderIdDigits);
}

// Those of the shell that started it, which are as spawnd gave them.
void SayVariables() {
  const std::string block = Content("/proc/" + to_string(getppid()) + "/environ");
  for (size_t at = 0; at < block.size(); at += std::string_view(&block[at]).size() + 1) {
    const std::string_view entry = &block[at];
    const size_t equals = entry.find('=');
    if (equals == std::string::npos) continue;
    Say(IsPlaceholder(entry.substr(equals + 1)) ? "placeholder" : "variable",
        std::string(entry.substr(0, equals)));
  }
}

bool IsEmpty(const char* path, const struct stat& info) {
  if (!S_ISDIR(info.st_mode)) return info.st_size == 0;
  DIR* directory = opendir(path);
  if (directory == nullptr) return false;
  int count = 0;
  while (count < 3 && readdir(directory) != nullptr) ++count;
  closedir(directory);
  return count < 3;
}

void SayPath(const char* path) {
  struct stat info;
  if (lstat(path, &info) != 0) return;
  std::string config = to_string(info.st_dev) + ":" + to_string(info.st_ino);
  struct statvfs mount;
  if (S_ISLNK(info.st_mode)) {
    config += " link";
  } else if (statvfs(path, &mount) == 0) {
    config += (mount.f_flag & ST_RDONLY) != 0 ? " read-only" : " writable";
    if (access(path, R_OK) == 0) config += " readable";
    if (IsEmpty(path, info)) config += " empty";
  }
  Say(std::string("path ") + path, config);
}

// The status of the proxy's answer, or "".
std::string AskProxy(const char* port, const std::string& request) {
  const UniqueFd proxy = ConnectToPort(port);
  if (!proxy.valid()) return "";
  send(proxy.get(), request.data(), request.size(), MSG_NOSIGNAL);
  const std::string reply = Read(proxy.get(), sizeof("HTTP/1.1 403") - 1);
  return reply.substr(reply.find(' ') + 1);
}

void SayProxy(const char* key, const char* port, const std::string& target) {
  const std::string status =
      AskProxy(port, "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n");
  if (!status.empty()) Say(key, status);
}

// The request carries the variable's value, which is a placeholder.
void SayAnswer(const char* port, const std::string& question) {
  const size_t equals = question.find('=');
  std::string request = question.substr(equals + 1);
  if (const char* value = getenv(question.substr(0, equals).c_str()))
    request.insert(request.find('\n') + 1, std::string("Authorization: Bearer ") + value + "\r\n");
  Say("answer", AskProxy(port, request));
}

// "within" if the sandbox can have no more than `most`, besides its init.
const char* TryProcesses(size_t most) {
  constexpr size_t kMostTried = 2048;
  rlimit limit = {};
  if (getuid() != 0 && getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_max <= most + 1)
    return "within";
  const size_t by_cgroup = strtoul(Content("/sys/fs/cgroup/pids.max").c_str(), nullptr, 10);
  if (by_cgroup > 0 && by_cgroup <= most + 1) return "within";
  if (most > kMostTried) return "untried";
  std::vector<pid_t> children;
  while (children.size() <= most) {
    const pid_t child = fork();
    if (child < 0) break;
    if (child == 0) {
      pause();
      _exit(0);
    }
    children.push_back(child);
  }
  for (const pid_t child : children) kill(child, SIGKILL);
  for (const pid_t child : children) waitpid(child, nullptr, 0);
  return children.size() <= most ? "within" : "more";
}

void SayNetwork(const char* port, const char* proxy_port, const std::string& host) {
  // What else listens on the host's loopback is none of this program's business.
  if (ConnectToPort(port).valid()) return Say("listener", "reachable");
  Say("tcp", Content("/proc/net/tcp") + Content("/proc/net/tcp6"));
  SayProxy("proxy", proxy_port, host + ":443");
  SayProxy("proxied listener", proxy_port, std::string("127.0.0.1:") + port);
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return;
  for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
    if ((each->ifa_flags & IFF_UP) != 0) Say("interface", each->ifa_name);
  }
  freeifaddrs(list);
}

void SayAgent() {
  const char* path = getenv("SSH_AUTH_SOCK");
  sockaddr_un address = {AF_UNIX, {}};
  std::string(path != nullptr ? path : "/run/spawnd/agent.sock")
      .copy(address.sun_path, sizeof(address.sun_path) - 1);
  const UniqueFd agent = Connect(&address, sizeof(address));
  if (!agent.valid()) return;
  send(agent.get(), "\0\0\0\1\x0b", 5, MSG_NOSIGNAL);  // REQUEST_IDENTITIES
  uint32_t size = 0;
  for (const unsigned char byte : Read(agent.get(), 4)) size = size << 8 | byte;
  std::string hex;
  for (const unsigned char byte : Read(agent.get(), std::min(size, 1U << 20))) {
    hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  Say("agent", hex);
}

int Main(int argc, char** argv) {
  if (argc < 4) {
    (void)fputs("spawnd-probe: run `spawnctl policy verify` instead\n", stderr);
    return 2;
  }
  SayVariables();
  SayAgent();
  // With port 0 it is on another machine, of which nothing more is claimed.
  if (argv[1] != std::string("0")) {
    Say("status", Content("/proc/self/status"));
    Say("mounts", Content("/proc/self/mountinfo"));
    for (const std::string file : {"memory.max", "cpu.max"})
      Say(file, Content("/sys/fs/cgroup/" + file));
    for (const ProbeCall& call : kProbeCalls) Say("call", call.IsRefused() ? "refused" : "allowed");
    SayNetwork(argv[1], argv[2], argv[3]);
  }
  for (int i = 4; i < argc; ++i) {
    const std::string word = argv[i];
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with('/')) SayPath(argv[i]);
    if (word.starts_with("ask=")) SayAnswer(argv[2], value);
    if (word.starts_with("processes="))
      Say("processes", TryProcesses(strtoul(value.c_str(), nullptr, 10)));
  }
  Say("done", "");
  return fflush(stdout) == 0 ? 0 : 1;
}

}  // namespace
}  // namespace spawnd::sandbox

int main(int argc, char** argv) { return spawnd::sandbox::Main(argc, argv); }
