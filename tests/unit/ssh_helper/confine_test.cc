#include "helpers/ssh/confine.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <map>

namespace spawnd::remote {
namespace {

// Whether `call` succeeds in a child whose every descriptor is a socket with a byte to read.
bool Succeeds(bool confined, const std::function<long()>& call) {
  const pid_t child = fork();
  if (child == 0) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0 || write(ends[1], "x", 1) != 1) _exit(2);
    const int socket = fcntl(ends[0], F_DUPFD, Fd_ARRAYSIZE);
    if (fcntl(ends[1], F_DUPFD, Fd_ARRAYSIZE) < 0) _exit(2);
    for (int fd = BROKER; fd < Fd_ARRAYSIZE; ++fd) dup2(socket, fd);
    if (confined && !Confine({}).ok()) _exit(2);
    _exit(call() >= 0 ? 0 : 1);
  }
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) < 2) << status;
  return status == 0;
}

long SendEmpty(int fd) {
  const msghdr empty = {};
  return sendmsg(fd, &empty, 0);
}

long ReadByte(int fd) {
  char byte = 0;
  return read(fd, &byte, 1);
}

TEST(SshHelperTest, CanUseEachDescriptorForItsPurpose) {
  EXPECT_TRUE(Succeeds(true, [] { return ReadByte(MUX); }));
  EXPECT_TRUE(Succeeds(true, [] { return write(INPUT, "x", 1); }));
  EXPECT_TRUE(Succeeds(true, [] { return send(ORDERS, "x", 1, 0); }));
  EXPECT_TRUE(Succeeds(true, [] { return SendEmpty(BROKER); }));
}

TEST(SshHelperTest, CanDoNothingElse) {
  const pid_t parent = getpid();
  const std::map<std::string, std::function<long()>> calls = {
      {"open a file", [] { return open("/dev/null", O_RDONLY); }},
      {"open a socket", [] { return socket(AF_UNIX, SOCK_STREAM, 0); }},
      {"write to ssh", [] { return write(MUX, "x", 1); }},
      {"send to ssh", [] { return send(MUX, "x", 1, 0); }},
      {"send a message to ssh", [] { return SendEmpty(MUX); }},
      {"give ssh's socket another number", [] { return dup2(MUX, INPUT); }},
      {"copy it with fcntl", [] { return fcntl(MUX, F_DUPFD, 0); }},
      {"read a terminal's input", [] { return ReadByte(SSH_OUTPUT); }},
      {"signal", [parent] { return kill(parent, SIGWINCH); }},
  };
  for (const auto& [name, call] : calls) {
    EXPECT_TRUE(Succeeds(false, call)) << name;
    EXPECT_FALSE(Succeeds(true, call)) << name;
  }
}

}  // namespace
}  // namespace spawnd::remote
