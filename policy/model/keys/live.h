#pragma once

#include "policy/model/policy.h"

namespace spawnd::policy {

// What a running sandbox that was built for `born` gives once the policy says `now`: `born`, with
// each change that its gates can apply. If that equals `now`, the two differ only in what is live.
Profile AppliedLive(const Profile& born, const Profile& now);

}  // namespace spawnd::policy
