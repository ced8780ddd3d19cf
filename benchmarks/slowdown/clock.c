// Preloaded into a profiler, so that its steady clock stands still while it is stopped.
// The file that STOPPED_NS names holds the nanoseconds for which it has been.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    static volatile int64_t *stopped_ns;
    if (!real) {
        int file = open(getenv("STOPPED_NS"), O_RDONLY);
        stopped_ns = mmap(NULL, sizeof *stopped_ns, PROT_READ, MAP_SHARED, file, 0);
        close(file);
        real = dlsym(RTLD_NEXT, "clock_gettime");
    }
    int status = real(clock, time);
    if (clock == CLOCK_MONOTONIC) {
        int64_t now_ns = time->tv_sec * 1000000000LL + time->tv_nsec - *stopped_ns;
        *time = (struct timespec){now_ns / 1000000000, now_ns % 1000000000};
    }
    return status;
}
