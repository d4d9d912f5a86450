#pragma once

#include <string>

#include "spawnd/client.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {

// Gives `attach` and `wait` the hint that `run` has for exit code 127.
class MissingProgramHint {
 public:
  // Before the spawn is waited for, which makes the broker forget its command.
  MissingProgramHint(Client client, const std::string& id);

  void PrintFor(int exit_code) const;

 private:
  Client client_;
  v1::SpawnInfo spawn_;
};

}  // namespace spawnd::cli
