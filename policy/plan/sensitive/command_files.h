#pragma once

#include <string>
#include <vector>

#include "policy/model/policy.h"
#include "policy/plan/context.h"
#include "policy/plan/paths/host.h"

// What a secret's command reads, as far as its words tell. It runs unconfined, so a worker must
// neither read nor change any of that.
namespace spawnd::policy {

struct CommandFile {
  std::string named;   // Absolute, with its links.
  Resolved file;       // It need not exist.
  bool store = false;  // No word names it: a well-known program keeps its secrets there.
};

// `home` is what "~" means in the policy.
std::vector<CommandFile> FilesOfCommand(const SecretSource& secret, const std::string& home,
                                        const BrokerConfig& broker, const Host& host);

}  // namespace spawnd::policy
