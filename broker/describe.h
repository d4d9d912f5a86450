#ifndef SPAWND_BROKER_DESCRIBE_H_
#define SPAWND_BROKER_DESCRIBE_H_

#include "policy/plan/access.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// Names and sources, never values.
v1::Profile DescribeProfile(const policy::Access& access);

v1::Backend DescribeBackend(const policy::Access& access);

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_DESCRIBE_H_
