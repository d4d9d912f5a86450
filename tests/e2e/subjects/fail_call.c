// usage: fail_call PID [WHO CALL NTH ERRNO]
// Traces the process, and those that it starts, until one of them has run execve. It prints
// "ready", and then "WHO CALL NTH SITE" for each system call that returns. WHO is 0 for PID, and
// counts its descendants as they start. NTH counts the calls of that name in that process. SITE
// tells one place in the program from another.
//
// Given a call, it prints only "failed", when it has made that call fail, and stops there.
#define _GNU_SOURCE
#include <dirent.h>
#include <sched.h>
#include <seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kMaxTasks = 256, kMaxCalls = 1024 };

static struct Task {
  pid_t id;
  int who;
  long call;  // The one that it is in, or -1.
  int nth;
} tasks[kMaxTasks];
static int task_count, process_count;
static int counts[kMaxTasks][kMaxCalls];
static struct { int who, call, nth, error; } fault = {.who = -1};

static struct Task* Find(pid_t id, pid_t first) {
  for (int i = 0; i < task_count; ++i) {
    if (tasks[i].id == id) return &tasks[i];
  }
  if (task_count == kMaxTasks) exit(3);
  const int who = tgkill(first, id, 0) == 0 ? 0 : ++process_count;
  tasks[task_count] = (struct Task){.id = id, .who = who, .call = -1};
  return &tasks[task_count++];
}

static int IsFault(const struct Task* task) {
  return task->who == fault.who && task->call == fault.call && task->nth == fault.nth;
}

static unsigned long code_start, code_end;

static void FindCode(pid_t pid) {
  char path[64];
  snprintf(path, sizeof(path), "/proc/%d/stat", pid);
  FILE* stat = fopen(path, "r");
  for (int field = 1; field < 26; ++field) {
    if (stat == NULL || fscanf(stat, "%*s") == EOF) exit(4);
  }
  if (fscanf(stat, "%lu %lu", &code_start, &code_end) != 2) exit(4);
}

// A hash of the stack's depth, and of what looks like a return address near its top.
static unsigned long Site(pid_t id, unsigned long stack) {
  unsigned long hash = stack;
  for (int i = 0; i < 32; ++i) {
    const unsigned long word = ptrace(PTRACE_PEEKDATA, id, stack + i * sizeof(word), 0);
    if (word >= code_start && word < code_end) hash = hash * 1000003 + word;
  }
  return hash;
}

// Returns whether there is no more to do.
static int OnCall(struct Task* task) {
  struct __ptrace_syscall_info info;
  if (ptrace(PTRACE_GET_SYSCALL_INFO, task->id, sizeof(info), &info) < 0) return 0;
  if (info.op == PTRACE_SYSCALL_INFO_ENTRY && info.entry.nr < kMaxCalls) {
    task->call = info.entry.nr;
    task->nth = ++counts[task->who][task->call];
    // Linux frees a descriptor even when close fails.
    if (IsFault(task) && task->call != SYS_close) {
      ptrace(PTRACE_POKEUSER, task->id, offsetof(struct user, regs.orig_rax), -1L);
    }
    return 0;
  }
  if (info.op != PTRACE_SYSCALL_INFO_EXIT || task->call < 0) return 0;
  if (IsFault(task)) {
    if (ptrace(PTRACE_POKEUSER, task->id, offsetof(struct user, regs.rax), -(long)fault.error) ==
        0) {
      puts("failed");
    }
    return 1;
  }
  if (fault.who < 0) {
    char* name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, task->call);
    printf("%d %s %d %lx\n", task->who, name, task->nth, Site(task->id, info.stack_pointer));
    free(name);
  }
  const int executed = task->call == SYS_execve && !info.exit.is_error;
  task->call = -1;
  return executed;
}

static int Attach(pid_t pid) {
  // Taking turns on one processor is several times quicker than waking another at each call.
  cpu_set_t here;
  CPU_ZERO(&here);
  CPU_SET(sched_getcpu(), &here);
  sched_setaffinity(0, sizeof(here), &here);
  char path[64];
  snprintf(path, sizeof(path), "/proc/%d/task", pid);
  DIR* threads = opendir(path);
  const long options =
      PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
  int attached = 0;
  for (const struct dirent* entry; threads != NULL && (entry = readdir(threads)) != NULL;) {
    const pid_t id = atoi(entry->d_name);
    if (id == 0 || ptrace(PTRACE_SEIZE, id, 0, options) != 0) continue;
    sched_setaffinity(id, sizeof(here), &here);
    ptrace(PTRACE_INTERRUPT, id, 0, 0);
    ++attached;
  }
  return attached;
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 6) return 2;
  if (argc == 6) {
    fault.who = atoi(argv[2]);
    fault.call = seccomp_syscall_resolve_name(argv[3]);
    fault.nth = atoi(argv[4]);
    fault.error = atoi(argv[5]);
  }
  const pid_t first = atoi(argv[1]);
  FindCode(first);
  if (Attach(first) == 0) return 1;
  setlinebuf(stdout);
  puts("ready");
  int status;
  // When this program ends, the kernel lets each process go on.
  for (pid_t id; (id = waitpid(-1, &status, __WALL)) > 0;) {
    if (!WIFSTOPPED(status)) continue;
    struct Task* task = Find(id, first);
    const int in_call = WSTOPSIG(status) == (SIGTRAP | 0x80);
    if (in_call && OnCall(task)) break;
    const int is_event = status >> 16 != 0;
    ptrace(PTRACE_SYSCALL, id, 0, in_call || is_event ? 0 : WSTOPSIG(status));
  }
  return 0;
}
