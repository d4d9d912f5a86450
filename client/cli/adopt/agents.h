#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

// What `init` and `doctor` know about each coding agent. The broker knows none of it.
namespace spawnd::cli {

struct AgentKey {
  std::string variable;
  std::string prefix;  // How such a key begins.
  std::vector<std::string> hosts;
};

struct AgentLogin {
  std::string name;
  std::string token_host;
  std::string token_path;
  std::vector<std::string> hosts;  // Where its tokens are used.
  int port = 0;                    // Of the browser's callback, if it has one.
  std::string command;
  std::vector<std::string> variables;  // NAME = "VALUE", for env.set.
};

// A file or directory of the user's instructions or skills.
struct AgentFile {
  std::string from;  // On the host.
  std::string to;    // Below the worker's home.
};

struct Agent {
  std::string name;            // Also its program's.
  std::vector<AgentKey> keys;  // The first whose prefix fits a key is that key's kind.
  AgentLogin login;
  bool always_reaches_login = false;  // It does not start without the login's host.
  std::vector<std::string> quiet;
  bool tries_npm = false;
  std::vector<std::string> variables;  // NAME = "VALUE", for env.set.
  std::vector<AgentFile> files;
  bool nests = false;  // By default it runs commands in a sandbox of its own.
  // Shell commands that prepare the profile's home: always, and if there is a key.
  std::string set_up;
  std::string set_up_key;
};

// Null if there is none of that name.
const Agent* AgentNamed(absl::string_view name);

// Where any of the agents keeps this user's own credentials, with links followed.
std::vector<std::string> SavedLogins();

// The `description` by which a profile is known as an agent's.
std::string AgentDescription(const Agent& agent, bool own_account);

// The agent that a profile is described as or named after, or null.
const Agent* AgentOfProfile(const std::string& name, const std::string& description);

}  // namespace spawnd::cli
