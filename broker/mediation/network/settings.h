#pragma once

#include "helpers/proxy/proxy.pb.h"
#include "policy/model/policy.h"

// The policy, as a proxy is told it.
namespace spawnd::broker {

// All that KeyThatOpens() goes by, and the ports.
void DescribeRoutes(const policy::Profile& profile, proxy::Settings& settings);

// All of one of its secrets but the placeholder's id and the value.
void DescribeSecret(const policy::Profile& profile, const std::string& name,
                    proxy::Settings::Placeholder& entry);

}  // namespace spawnd::broker
