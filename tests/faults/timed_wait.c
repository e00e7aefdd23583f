/* Preloaded beside libfaketime, which does not know C11's cnd_timedwait. librdkafka would hand the kernel deadlines
 * by the false clock, find them long past, and spin in every thread. This puts them back on the kernel's clock. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/syscall.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000LL

static int (*next)(cnd_t *, mtx_t *, const struct timespec *);

__attribute__((constructor)) static void find_next(void) { next = dlsym(RTLD_NEXT, "cnd_timedwait"); }

static long long nanoseconds(const struct timespec *time) { return time->tv_sec * SECOND + time->tv_nsec; }

int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *deadline) {
  struct timespec seen, real;
  clock_gettime(CLOCK_REALTIME, &seen);
  syscall(SYS_clock_gettime, CLOCK_REALTIME, &real);
  long long end = nanoseconds(&real) + nanoseconds(deadline) - nanoseconds(&seen);
  return next(condition, mutex, &(struct timespec){end / SECOND, end % SECOND});
}
