// Linked into each program by tests/sanitize.sh, because most start with an empty environment.

#define COMMON "log_path=" REPORTS "/report:log_exe_name=1"

// The libraries are not instrumented, so only half of their containers' annotations would run. The
// leak checker needs ptrace, which a process that holds secrets forbids.
const char* __asan_default_options(void) { return COMMON ":allow_user_poisoning=0:detect_leaks=0"; }

const char* __ubsan_default_options(void) { return COMMON ":print_stacktrace=1"; }

const char* __tsan_default_options(void) { return COMMON; }
