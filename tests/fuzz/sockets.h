#pragma once

#include <sys/socket.h>

#include "spawnd/unique_fd.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {

// A connection between the fuzzer and the code under test.
struct Sockets {
  Sockets() {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    ours = UniqueFd(ends[0]);
    theirs = UniqueFd(ends[1]);
  }

  UniqueFd ours;
  UniqueFd theirs;
};

}  // namespace spawnd::fuzz
