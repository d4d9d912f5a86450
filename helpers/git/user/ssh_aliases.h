#pragma once

#include "helpers/git/messages/git.pb.h"

namespace spawnd::git {

// Gives the HostName, Port and User of each alias in the user's ~/.ssh/config, which remotes' URLs
// are written with. Or it asks for the files that an Include names.
void FindSshAliases(const Question& question, Answer& answer);

}  // namespace spawnd::git
