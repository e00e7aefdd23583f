/* Preloaded to make one thread of a Rust program panic. While the folder TRAP_FOLDER holds a file that is named after a
 * thread's id, that thread cannot read the monotonic clock, and Rust's Instant::now panics at that. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <unwind.h>

static _Thread_local char trigger[PATH_MAX];

static const char *own_trigger(void) {
  if (!trigger[0]) {
    snprintf(trigger, sizeof trigger, "%s/%d", getenv("TRAP_FOLDER"), gettid());
  }
  return trigger;
}

/* The time is filled in even when the call fails, since librdkafka does not look at the result. */
int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time);
  int earlier_error = errno;
  if (clock == CLOCK_MONOTONIC && access(own_trigger(), F_OK) == 0) {
    errno = EINVAL;
    return -1;
  }
  errno = earlier_error;
  return result;
}

/* The clock works again once the thread unwinds. A second panic, in a destructor, would abort the whole process. */
_Unwind_Reason_Code _Unwind_RaiseException(struct _Unwind_Exception *exception) {
  unlink(own_trigger());
  _Unwind_Reason_Code (*next)(struct _Unwind_Exception *) = dlsym(RTLD_NEXT, "_Unwind_RaiseException");
  return next(exception);
}
