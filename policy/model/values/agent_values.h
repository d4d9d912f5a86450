#pragma once

#include <optional>
#include <string>

#include "policy/model/parse/document.h"
#include "policy/model/policy.h"

// Readers, like those of values.h, for the ssh-agent's filter.
namespace spawnd::policy {

// Replaces the fingerprints and key files of `agent`.
void ReadAgentKeys(const Value& list, SshAgent& agent);

std::optional<Login> AgentLogin(const Value& value);
std::optional<std::string> SignatureNamespace(const Value& value);

}  // namespace spawnd::policy
