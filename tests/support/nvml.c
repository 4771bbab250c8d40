/* A stand-in for libnvidia-ml.so.1, loaded by the real bindings. It has two cards.
 *
 * Each call looks up "<key> <number>" in the file named by NVML_STATE, so a test can change readings mid-run.
 * "<key>_error" makes the call fail with that code, "lost<slot>" fails them all, and "hang_ms" delays them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long state(const char *name, const char *suffix, int slot, long otherwise) {
    char key[64], word[64];
    long value;
    const char *path = getenv("NVML_STATE");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file) return otherwise;
    if (slot < 0) snprintf(key, sizeof key, "%s%s", name, suffix);
    else snprintf(key, sizeof key, "%s%d%s", name, slot, suffix);
    while (fscanf(file, "%63s %ld", word, &value) == 2)
        if (!strcmp(word, key)) otherwise = value;
    fclose(file);
    return otherwise;
}

#define SLOT ((int)(long)device - 1)
#define VALUE(name, otherwise) state(name, "", SLOT, otherwise)
#define RESULT(name) (VALUE("lost", 0) ? 15 : (int)state(name, "_error", SLOT, 0))

int nvmlInitWithFlags(unsigned flags) {
    usleep(1000 * state("init_ms", "", -1, 0));
    return state("init", "_error", -1, 0);
}
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = state("count", "", -1, 2); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned slot, void **device) { *device = (void *)(long)(slot + 1); return 0; }

int nvmlDeviceGetName(void *device, char *name, unsigned size) {
    snprintf(name, size, "Stand-in GPU %c", 'A' + SLOT);
    return RESULT("name");
}
int nvmlDeviceGetUUID(void *device, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-%s-0000", SLOT ? "bbbb2222" : "aaaa1111");
    return RESULT("uuid");
}
int nvmlDeviceGetUtilizationRates(void *device, unsigned *rates) {
    usleep(1000 * state("hang_ms", "", -1, 0));
    rates[0] = VALUE("util", 0);
    rates[1] = 0;
    return RESULT("util");
}
int nvmlDeviceGetMemoryInfo(void *device, unsigned long long *memory) {
    memory[0] = 16ULL << 30;
    memory[2] = (unsigned long long)VALUE("memory_mib", 300) << 20;
    memory[1] = memory[0] - memory[2];
    return RESULT("memory_mib");
}
int nvmlDeviceGetPowerUsage(void *device, unsigned *milliwatts) {
    *milliwatts = VALUE("power_mw", 27000);
    return RESULT("power_mw");
}
int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *celsius) {
    *celsius = VALUE("celsius", 41);
    return RESULT("celsius");
}
int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, unsigned long long *reasons) {
    *reasons = VALUE("reasons", 1);
    return RESULT("reasons");
}
int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
    *major = VALUE("capability", 6);
    *minor = 0;
    return RESULT("capability");
}
