#pragma once

#include <string>

#include "helpers/proxy/credentials/keyring.h"
#include "helpers/proxy/whole.h"

namespace spawnd::proxy {

// Answers git's credential helper, whose request has the `path` /HOST[:PORT]/REPOSITORY. The body
// is a user name and a placeholder in git's form, or empty if no secret is for that host.
WholeReply OfferToGit(const Keyring& keyring, const Settings& settings, const std::string& path);

}  // namespace spawnd::proxy
