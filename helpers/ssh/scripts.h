#pragma once

#include <string>

#include "helpers/ssh/ssh.pb.h"

// All that runs on the remote machine. Each line that a script says starts with `tag`, which tells
// it from whatever the login prints.
namespace spawnd::remote {

// The command of a connection's control session. It says "ready", and then takes orders:
//   keep GROUP [GROUP...]   Kill the first process group when the orders end. The others are those
//                           of a command that has started; "look" takes the word "started" for
//                           them.
//   mark MARK, forget MARK  Kill what has this mark when the orders end, or no longer.
//   tree SIGNAL MARK GROUP GROUP  Signal these groups, and each other process that has the mark.
//   terminate               Send SIGTERM and SIGCONT to all that would be killed when the orders
//   end. kill SIGNAL ID [ID]     Signal a process or -GROUP, or failing that the second. lookID
//   any|busy GROUP...  Say "lookID yes" if these have a process, or one at work, else "no".
//                           mMARK in place of a group stands for the processes that have it.
//   endID WITNESS GROUP...  Kill these. Say "endID signal" if the witness was alive, else "exit".
std::string ControlCommand(const std::string& tag);

// The command of a job's session, which holds nothing of the request. It says "GROUP WITNESS", on
// standard error too if there is no terminal, has a shell read StartScript() from standard input,
// and exits with the worker's `$?`. That is 143 for both `exit 143` and SIGTERM, so the witness, an
// idle process, is left alive after a signal and only then.
std::string JobCommand(const std::string& tag, bool terminal);

// Says "started PID" and becomes the worker, or says "missing", "unrunnable", "interpreter",
// "directory", "agent" or "variable NAME". The broker has already set the shell's arguments to the
// command, and defined the functions put_path and put_variables, which call `put NAME VALUE`.
std::string StartScript(const std::string& tag, const Setup& setup, const Start& start);

}  // namespace spawnd::remote
