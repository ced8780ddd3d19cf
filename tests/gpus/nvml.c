/* A stand-in for libnvidia-ml, with the layouts of nvml.h.

Each figure is read from the file $MOCK_NVML/DEVICE/NAME, and is refused if there is none. A handle is
its device's number plus 1, and MIG instance I of GPU N is device 100 * (N + 1) + I. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, NO_PERMISSION, NOT_FOUND = 6, INSUFFICIENT_SIZE };
typedef unsigned long long u64;

static FILE *file(intptr_t handle, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%ld/%s", getenv("MOCK_NVML"), (long)handle - 1, name);
    return fopen(path, "r");
}

/* How many numbers the file has, or -1. */
static int numbers(intptr_t handle, const char *name, double *out) {
    FILE *source = file(handle, name);
    int count = 0;
    if (!source) return -1;
    while (count < 64 && fscanf(source, "%lf", out + count) == 1) count++;
    fclose(source);
    return count;
}

static int nth(intptr_t handle, const char *name, int n, unsigned *out) {
    double all[64];
    if (numbers(handle, name, all) <= n) return NOT_SUPPORTED;
    *out = all[n];
    return OK;
}

static int text(intptr_t handle, const char *name, char *out, unsigned size) {
    FILE *source = file(handle, name);
    if (!source) return NOT_SUPPORTED;
    out[fread(out, 1, size - 1, source)] = 0;
    return fclose(source);
}

#define FIGURE(function, name, n) \
    int function(intptr_t handle, unsigned *out) { return nth(handle, name, n, out); }
FIGURE(nvmlDeviceGetMinorNumber, "minor", 0)
FIGURE(nvmlDeviceGetPowerUsage, "power", 0)
FIGURE(nvmlDeviceGetEnforcedPowerLimit, "power", 1)
FIGURE(nvmlDeviceGetPowerManagementDefaultLimit, "power", 2)
FIGURE(nvmlDeviceGetCurrentClocksEventReasons, "events", 0)
FIGURE(nvmlDeviceGetCurrentClocksThrottleReasons, "older_events", 0)
FIGURE(nvmlDeviceGetMaxMigDeviceCount, "instances", 0)
FIGURE(nvmlDeviceGetGpuInstanceId, "instance", 0)
FIGURE(nvmlDeviceGetComputeInstanceId, "instance", 1)

/* Adds a byte to $MOCK_NVML/calls, so that a job can last for so many readings. */
static void count_call(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/calls", getenv("MOCK_NVML"));
    FILE *log = fopen(path, "a");
    fputc('.', log);
    fclose(log);
}

int nvmlInitWithFlags(unsigned flags) {
    count_call();
    while (getenv("MOCK_NVML_HANGS")) pause();
    return OK;
}
int nvmlDeviceGetUtilizationRates(intptr_t handle, unsigned *out) {
    count_call();
    return nth(handle, "busy", 0, out);
}
int nvmlDeviceGetCount_v2(unsigned *count) { return nth(1, "count", 0, count); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *handle) {
    unsigned minor;
    return nth(*handle = index + 1, "minor", 0, &minor) ? NO_PERMISSION : OK;
}
int nvmlDeviceGetMigDeviceHandleByIndex(intptr_t board, unsigned index, intptr_t *handle) {
    unsigned id;
    return nth(*handle = 100 * board + index + 1, "instance", 0, &id) ? NOT_FOUND : OK;
}
int nvmlDeviceGetName(intptr_t h, char *out, unsigned size) { return text(h, "name", out, size); }
int nvmlDeviceGetUUID(intptr_t h, char *out, unsigned size) { return text(h, "uuid", out, size); }
int nvmlDeviceGetClockInfo(intptr_t h, int type, unsigned *out) { return nth(h, "clock", 0, out); }
int nvmlDeviceGetMaxClockInfo(intptr_t h, int type, unsigned *out) { return nth(h, "clock", 1, out); }

struct pci { char legacy[16]; unsigned domain, bus; };
int nvmlDeviceGetPciInfo_v3(intptr_t h, struct pci *out) { return nth(h, "bus", 0, &out->bus); }

int nvmlDeviceGetPcieThroughput(intptr_t handle, int way, unsigned *out) {
    usleep(20000);
    return nth(handle, "pcie", way, out);
}

int nvmlDeviceGetMemoryInfo(intptr_t handle, u64 *out) {
    double all[64];
    if (numbers(handle, "memory", all) < 2) return NOT_SUPPORTED;
    out[0] = all[1], out[1] = all[1] - all[0], out[2] = all[0];
    return OK;
}

/* "users" has a pid, its bytes and its utilisation for each. */
struct process { unsigned pid; u64 bytes; unsigned instance, compute_instance; };
int nvmlDeviceGetComputeRunningProcesses_v2(intptr_t handle, unsigned *count, struct process *out) {
    double all[64];
    int found = numbers(handle, "users", all);
    if (found < 0) return NOT_SUPPORTED;
    if (*count < found / 3) return *count = found / 3, INSUFFICIENT_SIZE;
    *count = found / 3;
    for (int n = 0; n < found / 3; n++) out[n] = (struct process){all[3 * n], all[3 * n + 1]};
    return OK;
}

struct sample { unsigned pid; u64 at; unsigned sm, memory, encoder, decoder; };
int nvmlDeviceGetProcessUtilization(intptr_t handle, struct sample *out, unsigned *count, u64 seen) {
    double all[64];
    int found = numbers(handle, "users", all), busy = 0;
    if (!out) return *count = 32, INSUFFICIENT_SIZE;
    for (int n = 0; n < found / 3; n++)
        if (all[3 * n + 2]) out[busy++] = (struct sample){all[3 * n], seen + 1, all[3 * n + 2]};
    return busy ? OK : NOT_FOUND; /* the count still includes the unused entries */
}

/* "nvlink" has the KiB that each of 4 links sends and receives in a second. */
struct field { unsigned id, scope; long long at, latency; int type, status; u64 value; };
int nvmlDeviceGetFieldValues(intptr_t handle, int count, struct field *fields) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (struct field *field = fields; field < fields + count; field++) {
        unsigned rate = 0, links = field->scope == UINT32_MAX ? 4 : 1;
        field->status = nth(handle, "nvlink", field->id - 138, &rate);
        field->value = (now.tv_sec + now.tv_nsec / 1e9) * rate * links;
    }
    return OK;
}

/* "gpm" has pairs of a metric's id and its value. */
struct gpm_sample { intptr_t handle, serial; };
struct metric { unsigned id; int status; double value; char *names[3]; };
struct metrics { unsigned version, count; struct gpm_sample *earlier, *later; struct metric of[]; };
static intptr_t samples;

int nvmlGpmQueryDeviceSupport(intptr_t handle, unsigned *support) {
    double all[64];
    support[1] = numbers(handle, "gpm", all) >= 0;
    return OK;
}
int nvmlGpmSampleAlloc(struct gpm_sample **out) { return !(*out = calloc(1, sizeof **out)); }
int nvmlGpmSampleGet(intptr_t handle, struct gpm_sample *out) {
    return *out = (struct gpm_sample){handle, ++samples}, OK;
}
int nvmlGpmMigSampleGet(intptr_t board, unsigned instance, struct gpm_sample *out) {
    unsigned id;
    for (intptr_t handle = 100 * board + 1; handle < 100 * board + 8; handle++)
        if (!nth(handle, "instance", 0, &id) && id == instance) return nvmlGpmSampleGet(handle, out);
    return NOT_FOUND;
}
int nvmlGpmMetricsGet(struct metrics *asked) {
    double all[64];
    if (!asked->earlier->serial || asked->earlier->serial >= asked->later->serial) return 2;
    int found = numbers(asked->later->handle, "gpm", all);
    for (struct metric *metric = asked->of; metric < asked->of + asked->count; metric++) {
        metric->status = NOT_SUPPORTED;
        for (int n = 0; n < found; n += 2)
            if (all[n] == metric->id) metric->status = OK, metric->value = all[n + 1];
    }
    return OK;
}
