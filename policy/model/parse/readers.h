#pragma once

#include "policy/model/keys/key.h"
#include "policy/model/parse/values/values.h"

namespace spawnd::policy {

// Reads `value` into `profile`, with the reader in the key's row.
void ReadKey(const Key& key, const Value& value, const Reading& reading, Profile& profile);

}  // namespace spawnd::policy
