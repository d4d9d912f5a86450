#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

// Standard output, for a command that must know how much of it has arrived.
namespace spawnd::cli {

// If the output is a file that a kill or a full disk left with half a line, ends that line, so that
// it does not spoil the next.
absl::Status EndLastLine();

// Waits a little. False once nobody reads the output.
bool PauseWhileRead();

// From now on SIGTERM, SIGINT and SIGHUP only ask the process to stop, and SIGPIPE is ignored.
void DeferStopSignals();
bool IsAskedToStop();
// Dies of that signal, if one has come.
void ObeyStopSignal();

// Writes the lines of `text`, and waits until a pipe's or a socket's reader has taken them, or a
// file has them on disk. Once asked to stop, it waits for 2 s at most. Even if it fails, `arrived`
// bytes have arrived.
absl::Status Deliver(absl::string_view text, size_t& arrived);

}  // namespace spawnd::cli
