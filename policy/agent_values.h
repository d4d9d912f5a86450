#ifndef SPAWND_POLICY_AGENT_VALUES_H_
#define SPAWND_POLICY_AGENT_VALUES_H_

#include <optional>
#include <string>

#include "policy/document.h"
#include "policy/policy.h"

// Readers, like those of values.h, for the ssh-agent's filter.
namespace spawnd::policy {

// Replaces the fingerprints and key files of `agent`.
void ReadAgentKeys(const Value& list, SshAgent& agent);

std::optional<Login> AgentLogin(const Value& value);
std::optional<std::string> SignatureNamespace(const Value& value);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_AGENT_VALUES_H_
