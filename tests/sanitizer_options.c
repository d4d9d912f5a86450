// Fits the sanitizers to spawnd. tests/sanitize.sh links this into each program, because most start
// with an empty environment.

#include <errno.h>
#include <grpc/grpc.h>
#include <pthread.h>
#include <sanitizer/tsan_interface.h>
#include <signal.h>
#include <unistd.h>

#define COMMON "log_path=" REPORTS "/report:log_exe_name=1:use_sigaltstack=0"

// The sanitizer asks before each exit and exception, and gives up if a seccomp filter refuses.
int sigaltstack(const stack_t* wanted, stack_t* old) {
  (void)wanted;
  if (old != 0) *old = (stack_t){.ss_flags = SS_DISABLE};
  return 0;
}

// The check of an object's dynamic type needs a pipe, and calls the object bad if it gets none.
void __real___ubsan_handle_dynamic_type_cache_miss_abort(void*, void*, void*);
void __wrap___ubsan_handle_dynamic_type_cache_miss_abort(void* data, void* object, void* hash) {
  const int error = errno;
  int ends[2];
  const int made = pipe(ends);
  errno = error;
  if (made != 0) return;
  close(ends[0]);
  close(ends[1]);
  __real___ubsan_handle_dynamic_type_cache_miss_abort(data, object, hash);
}

// The libraries are not instrumented, so only half of their containers' annotations would run. The
// leak checker needs ptrace, which a process that holds secrets forbids.
const char* __asan_default_options(void) { return COMMON ":allow_user_poisoning=0:detect_leaks=0"; }

const char* __ubsan_default_options(void) { return COMMON ":print_stacktrace=1"; }

// gRPC is not instrumented, so its locks are unseen and its calls of memcpy or free would all seem
// to race.
const char* __tsan_default_options(void) {
  return COMMON ":ignore_interceptors_accesses=1:atexit_sleep_ms=0";
}

// std::timed_mutex locks with this call, which GCC 12's sanitizer does not see.
int __real_pthread_mutex_clocklock(pthread_mutex_t*, clockid_t, const struct timespec*);
int __wrap_pthread_mutex_clocklock(pthread_mutex_t* mutex, clockid_t clock,
                                   const struct timespec* deadline) {
  __tsan_mutex_pre_lock(mutex, __tsan_mutex_try_lock);
  const int error = __real_pthread_mutex_clocklock(mutex, clock, deadline);
  const unsigned failed = error != 0 ? __tsan_mutex_try_lock_failed : 0;
  __tsan_mutex_post_lock(mutex, __tsan_mutex_try_lock | failed, 0);
  return error;
}

// What gRPC promises: the start of an operation comes before its tag leaves the queue.
__typeof__(grpc_call_start_batch) __real_grpc_call_start_batch;
grpc_call_error __wrap_grpc_call_start_batch(grpc_call* call, const grpc_op* operations,
                                             size_t count, void* tag, void* reserved) {
  __tsan_release(tag);
  return __real_grpc_call_start_batch(call, operations, count, tag, reserved);
}

__typeof__(grpc_completion_queue_next) __real_grpc_completion_queue_next;
grpc_event __wrap_grpc_completion_queue_next(grpc_completion_queue* queue, gpr_timespec deadline,
                                             void* reserved) {
  const grpc_event event = __real_grpc_completion_queue_next(queue, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}
