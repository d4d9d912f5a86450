#pragma once

#include "client/cli/arguments.h"

// One function for each subcommand. Each prints its own errors and returns the exit code.
namespace spawnd::cli {

int RunCommand(const Arguments& arguments);
int AttachCommand(const Arguments& arguments);
int LogsCommand(const Arguments& arguments);
int WaitCommand(const Arguments& arguments);
int WatchCommand(const Arguments& arguments);
int ProfilesCommand(const Arguments& arguments);
int DescribeCommand(const Arguments& arguments);
int PsCommand(const Arguments& arguments);
int KillCommand(const Arguments& arguments);
int StopCommand(const Arguments& arguments);
int StatusCommand(const Arguments& arguments);
int ReloadCommand(const Arguments& arguments);
int ApprovalsCommand(const Arguments& arguments);
int ApproveCommand(const Arguments& arguments);
int RejectCommand(const Arguments& arguments);
int ShareCommand(const Arguments& arguments);
int HomeListCommand(const Arguments& arguments);
int HomeResetCommand(const Arguments& arguments);
int HomeRestoreCommand(const Arguments& arguments);
int GuardListCommand(const Arguments& arguments);
int GuardRestoreCommand(const Arguments& arguments);
int LoginsCommand(const Arguments& arguments);
int LogoutCommand(const Arguments& arguments);
int AllowCommand(const Arguments& arguments);
int DenialsCommand(const Arguments& arguments);
int PolicyCheckCommand(const Arguments& arguments);
int PolicyExplainCommand(const Arguments& arguments);
int PolicyWhoCanCommand(const Arguments& arguments);
int PolicyDiffCommand(const Arguments& arguments);
int PolicyVerifyCommand(const Arguments& arguments);
int PolicyReportCommand(const Arguments& arguments);
int AuditTailCommand(const Arguments& arguments);
int AuditQueryCommand(const Arguments& arguments);
int AuditVerifyCommand(const Arguments& arguments);
int AuditReadersCommand(const Arguments& arguments);
int InitCommand(const Arguments& arguments);
int ImportHermesCommand(const Arguments& arguments);
int DoctorCommand(const Arguments& arguments);
int CompletionCommand(const Arguments& arguments);

}  // namespace spawnd::cli
