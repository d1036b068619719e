/* A GPU in host memory behind NVIDIA's own cuda.h, so that the compiler fixes every signature.
 * FLAW names what is wrong with it. With a GPU's UUID in FLAWED, only that GPU has the flaw. */
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SPREAD 0x9E3779B97F4A7C15ULL
#define TOTAL (24 << 20)
#define LARGEST_PIECE (8 << 20)
#define GIVE(value) (*out = (value), CUDA_SUCCESS)
#define HOST(address) ((uint64_t *)(uintptr_t)(address))

struct CUfunc_st { const char *name; };
static struct CUfunc_st kernels[] = {{"fill"}, {"verify"}, {"calculate"}, {"multiply_bf16"}, {"multiply_f16"},
                                     {"multiply_tf32"}, {"multiply_e4m3"}};
static struct CUstream_st { char unused; } second_stream;
static struct CUctx_st { int connected; } contexts[4], *current;
static size_t allocated;
static uint64_t first_range, fills;

static int has(const char *flaw) {
    const char *only = getenv("FLAWED");
    return !strcmp(getenv("FLAW"), flaw) && (!only || strstr(getenv("CUDA_VISIBLE_DEVICES"), only));
}

CUresult cuInit(unsigned flags) { return has("no fabric") ? CUDA_ERROR_SYSTEM_NOT_READY : has("no uvm") * CUDA_ERROR_UNKNOWN; }
CUresult cuDeviceGet(CUdevice *out, int ordinal) { return GIVE(7 + ordinal); }
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) { return GIVE(&contexts[device - 7]); }
CUresult cuCtxSetCurrent(CUcontext context) {
    return context >= contexts && context < contexts + 4 ? (current = context, 0) : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    if (has("one pair refused") && peer == &contexts[2]) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (has("no peer access")) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    return peer == current || flags ? CUDA_ERROR_INVALID_VALUE : (current->connected |= 1 << (peer - contexts), 0);
}
/* The second and third GPU share the link that may have a flaw. */
CUresult cuMemcpyPeer(CUdeviceptr target, CUcontext to, CUdeviceptr source, CUcontext from, size_t size) {
    int is_flawed_link = from == &contexts[1] && to == &contexts[2];
    if (from != current) return CUDA_ERROR_INVALID_CONTEXT;
    if (has("link error") && is_flawed_link) return CUDA_ERROR_NVLINK_UNCORRECTABLE;
    if (has("contained") && is_flawed_link) return CUDA_ERROR_CONTAINED;
    if (has("dead fabric") && from->connected) return CUDA_SUCCESS;
    if (has("nothing arrives") || (has("dead link") && is_flawed_link)) return CUDA_SUCCESS;
    memcpy(HOST(target), HOST(source), size);
    HOST(target)[5] ^= has("link flips") && is_flawed_link;
    HOST(target)[9] ^= has("port flips") && to == &contexts[2];
    if (has("direct copies lose a word") && from->connected >> (to - contexts) & 1) HOST(target)[7] = 0;
    return CUDA_SUCCESS;
}
CUresult cuStreamCreate(CUstream *out, unsigned flags) {
    if (has("ecc between tests") && current == &contexts[1]) return CUDA_ERROR_ECC_UNCORRECTABLE;
    return flags == CU_STREAM_NON_BLOCKING ? GIVE(&second_stream) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    if (has("old driver") && strstr(image, ".version 8")) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    return GIVE((CUmodule)strdup(image));
}
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    for (int at = 0; at < 7; at++)
        if (!strcmp(name, kernels[at].name) && strstr((char *)module, name)) return GIVE(&kernels[at]);
    return CUDA_ERROR_NOT_FOUND;
}
CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
    if (device < 7) return CUDA_ERROR_INVALID_DEVICE;
    int capability = has("volta") ? 70 : has("ampere") ? 80 : has("blackwell") ? 100 : has("thor") ? 110 : 89;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return GIVE(capability / 10);
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return GIVE(capability % 10);
    if (attribute == CU_DEVICE_ATTRIBUTE_INTEGRATED) return GIVE(has("integrated"));
    return attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? GIVE(3) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemGetInfo(size_t *out, size_t *total) { return *total = TOTAL, GIVE(TOTAL - allocated); }
CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    if (size > LARGEST_PIECE || allocated + size > TOTAL) return CUDA_ERROR_OUT_OF_MEMORY;
    return allocated += size, GIVE((uintptr_t)malloc(size));
}
CUresult cuMemAllocHost(void **out, size_t size) { return GIVE(malloc(size)); }
CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t size) {
    return memcpy(HOST(target), source, size), CUDA_SUCCESS;
}
CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size) {
    memcpy(target, HOST(source), size);
    if (has("bad link") && size > 16 && size % 1024 == 0 && size < 2 * 2048 * 8) ((char *)target)[size - 1] ^= 1;
    return CUDA_SUCCESS;
}
CUresult cuEventCreate(CUevent *out, unsigned flags) { return GIVE((CUevent)malloc(1)); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return event && !stream ? 0 : CUDA_ERROR_INVALID_HANDLE; }
CUresult cuEventSynchronize(CUevent event) { return has("ecc") ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_SUCCESS; }
/* The header routes this name to a newer call, which drivers before 570 lack. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *out, CUevent start, CUevent end);
CUresult cuEventElapsedTime(float *out, CUevent start, CUevent end) { return GIVE(0.5); }

static void fill(uint64_t start, uint64_t end, uint64_t key) {
    for (uint64_t at = start; at < end; at += 8) *HOST(at) = at * SPREAD ^ key;
    /* Not while the test looks for its own planted word. A stuck bit shows in only one of two patterns. */
    if (!first_range) first_range = start;
    if (has("stuck bit") && start == first_range && fills++) HOST(end)[-1] |= 1 << 9;
}

static void verify(uint64_t start, uint64_t end, uint64_t key, uint64_t *tally) {
    for (uint64_t at = start; at < end; at += 8)
        if (*HOST(at) != (at * SPREAD ^ key)) tally[0]++, tally[1] = at < tally[1] ? at : tally[1];
}

static void calculate(unsigned threads, const void *seeds, uint64_t *sums, uint64_t repeats) {
    const struct { uint64_t whole; double wide; float narrow; } *lanes = seeds;
    for (unsigned thread = 0; thread < threads; thread++) {
        uint64_t whole = lanes[thread % 32].whole;
        union { double value; uint64_t bits; } wide = {lanes[thread % 32].wide};
        union { float value; uint32_t bits; } narrow = {lanes[thread % 32].narrow};
        for (int step = 0; step < 128; step++) {
            whole = whole * SPREAD + 1;
            wide.value = wide.value * (1 - wide.value) * 3.875;
            narrow.value = narrow.value * (1 - narrow.value) * 3.875f;
            if (step == 5 && thread == threads - 1 && has("bad float")) narrow.bits ^= 1 << 3;
        }
        sums[thread] = (whole + wide.bits + narrow.bits) * repeats;
    }
}

/* A value of a tile of small integers, from one of the four registers that a lane loads from one of its four parts. */
static int number(const uint8_t *tile, int width, int part, int lane, int reg, int at) {
    const uint8_t top = tile[part * 512 + lane * 16 + reg * 4 + (at + 1) * width - 1];
    return (top & 0x40 ? 2 : 1) * (top & 0x80 ? -1 : 1);
}

static uint64_t digest(const uint8_t *tile, int width, int lane) {
    uint64_t all = 0;
    for (int result = 0; result < 32; result++) {
        int left = result / 16, right = result / 4 % 4, down = result / 2 % 2, column = lane % 4 * 2 + result % 2;
        union { float value; uint32_t bits; } sum = {has("other rounding") ? 0 : 0.5};
        for (int k = 0; k < 32 / width; k++)
            sum.value += 32 * number(tile, width, left, lane / 4 * 4 + k % 4, down + k / 4 % 2 * 2, k / 8) *
                         number(tile, width, 2 + right / 2, column * 4 + k % 4, right % 2 * 2 + k / 4 % 2, k / 8);
        all = all * SPREAD + sum.bits;
    }
    return all;
}

/* For more than one tile, the data's first word stands for the answer. */
static void multiply(int width, unsigned blocks, unsigned threads, uint64_t **value) {
    static unsigned runs;
    uint64_t *tiles = HOST(*value[0]), *digests = HOST(*value[4]), warp[32];
    int is_random = *value[1] > 2048;
    runs++;
    for (int lane = 0; lane < 32; lane++) warp[lane] = is_random ? *tiles : digest((uint8_t *)tiles, width, lane);
    for (unsigned thread = 0; thread < blocks * threads; thread++) {
        unsigned place = has("idle multiprocessor") ? 10 : 10 + thread / threads % 3;
        int is_wrong = has("other answer") || (has("bad tensor core") && place == 11 && width == 4) ||
                       (has("drifts") && runs > 12);
        digests[thread] = warp[thread % 32] + (thread == *value[3] && !has("blind")) + (is_random && is_wrong);
        ((uint32_t *)HOST(*value[5]))[thread / threads] = place;
    }
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned shared, CUstream stream, void **parameters, void **extra) {
    uint64_t **value = (uint64_t **)parameters;
    if (gridY * gridZ * blockY * blockZ != 1 || blockX > 1024 || shared || extra) return CUDA_ERROR_INVALID_VALUE;
    if (stream && stream != &second_stream) return CUDA_ERROR_INVALID_HANDLE;
    if (kernel > &kernels[2] && has("crashes")) return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    if (kernel == &kernels[6] && has("FP8 crashes")) return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    if (stream && has("crashes under load")) return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    if (kernel > &kernels[2] && has("launch fails")) return CUDA_ERROR_LAUNCH_FAILED;
    if (has("does nothing")) return CUDA_SUCCESS;
    if (kernel == &kernels[0]) fill(*value[0], *value[1], *value[2]);
    if (kernel == &kernels[1]) verify(*value[0], *value[1], *value[2], HOST(*value[3]));
    if (kernel == &kernels[2]) calculate(gridX * blockX, HOST(*value[0]), HOST(*value[1]), *value[2]);
    if (kernel == &kernels[0] && stream && has("weak under load") && *value[0] == first_range) HOST(*value[0])[3] ^= 1;
    if (kernel > &kernels[2]) multiply(kernel == &kernels[6] ? 1 : kernel == &kernels[5] ? 4 : 2, gridX, blockX, value);
    return CUDA_SUCCESS;
}
