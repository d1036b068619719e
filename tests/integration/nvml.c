/* Two GPUs behind NVIDIA's own header, so that the compiler fixes every signature and struct.
 * GPU 0 has a distinct value in each field; GPU 1 is old, and lacks most features. */
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nvmlDevice_st { int old; const char *uuid; };
struct nvmlGpuInstance_st { unsigned start, size, computes; };

static struct nvmlDevice_st gpus[] = {{0, "GPU-new"}, {1, "GPU-old"}}, mig_device = {0, "MIG-one"};
static struct nvmlGpuInstance_st instances[2] = {{4, 4, 1}};
static unsigned instance_count = 1;

#define GIVE(value) (*out = (value), NVML_SUCCESS)
#define TEXT(value) (snprintf(out, length, "%s", (value)), NVML_SUCCESS)
#define NEW_ONLY if (gpu->old) return NVML_ERROR_NOT_SUPPORTED
#define VERSION(wanted) if (out->version != (wanted)) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH
#define REQUIRE(condition) if (!(condition)) return NVML_ERROR_INVALID_ARGUMENT

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCount(unsigned *out) { return GIVE(3); }
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *out) {
    return index < 2 ? GIVE(&gpus[index]) : NVML_ERROR_GPU_IS_LOST;
}
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *out) {
    return strcmp(uuid, gpus[0].uuid) ? NVML_ERROR_NOT_FOUND : GIVE(&gpus[0]);
}
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t gpu, char *out, unsigned length) { return TEXT(gpu->uuid); }
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t gpu, char *out, unsigned length) { return TEXT("Test GPU"); }
nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t gpu, char *out, unsigned length) { NEW_ONLY; return TEXT("1650000000001"); }
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t gpu, unsigned *out) { return GIVE(gpu->old ? 0 : 5); }
nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t gpu, nvmlPciInfo_t *out) {
    snprintf(out->busId, sizeof out->busId, NVML_DEVICE_PCI_BUS_ID_FMT, gpu->old ? 9 : 0, 0xAB, 0);
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t gpu, nvmlDeviceArchitecture_t *out) {
    return GIVE(gpu->old ? NVML_DEVICE_ARCH_AMPERE : NVML_DEVICE_ARCH_HOPPER);
}
nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t gpu, nvmlGpuVirtualizationMode_t *out) {
    return GIVE(gpu->old ? NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH : NVML_GPU_VIRTUALIZATION_MODE_VGPU);
}
nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t gpu, nvmlEnableState_t *out) {
    return GIVE(gpu->old ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED);
}
nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t gpu, unsigned *out) { NEW_ONLY; return GIVE(500000); }
nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t gpu, unsigned *out) { NEW_ONLY; return GIVE(700000); }
nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t gpu, unsigned *out, unsigned *highest) {
    NEW_ONLY;
    *highest = 800000;
    return GIVE(200000);
}
nvmlReturn_t nvmlDeviceGetBoardPartNumber(nvmlDevice_t gpu, char *out, unsigned length) { NEW_ONLY; return TEXT("692-1"); }
nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t gpu, char *out, unsigned length) { NEW_ONLY; return TEXT("96.00"); }
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t gpu, unsigned *out) { NEW_ONLY; return GIVE(310000); }
nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t gpu, unsigned *out) { return gpu->old ? GIVE(45) : NVML_ERROR_NOT_SUPPORTED; }
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t gpu, unsigned *out) { NEW_ONLY; return GIVE(5); }
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t gpu, unsigned *out) { NEW_ONLY; return GIVE(8); }
nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t gpu, unsigned *out) { NEW_ONLY; return GIVE(144); }
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t gpu, nvmlClockType_t kind, unsigned *out) {
    NEW_ONLY;
    return GIVE(kind == NVML_CLOCK_SM ? 1980 : 1);
}
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t gpu, nvmlUtilization_t *out) {
    NEW_ONLY;
    out->gpu = 97, out->memory = 1;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t gpu, nvmlMemory_t *out) {
    NEW_ONLY;
    out->total = 80ULL << 30, out->used = 20ULL << 30;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t gpu, nvmlTemperature_t *out) {
    NEW_ONLY;
    VERSION(nvmlTemperature_v1);
    REQUIRE(out->sensorType == NVML_TEMPERATURE_GPU);
    out->temperature = 61;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t gpu, nvmlTemperatureSensors_t sensor, unsigned *out) { return GIVE(70); }
nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t gpu, nvmlMarginTemperature_t *out) {
    NEW_ONLY;
    VERSION(nvmlMarginTemperature_v1);
    out->marginTemperature = -2;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t gpu, nvmlTemperatureThresholds_t kind, unsigned *out) {
    return kind == NVML_TEMPERATURE_THRESHOLD_SLOWDOWN ? GIVE(88) : NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t gpu, unsigned long long *out) {
    NEW_ONLY;
    return GIVE(nvmlClocksEventReasonSwPowerCap | nvmlClocksThrottleReasonHwThermalSlowdown);
}
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t gpu, unsigned long long *out) {
    return GIVE(nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwPowerBrakeSlowdown);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t gpu, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->nvmlReturn = gpu->old ? NVML_ERROR_INVALID_ARGUMENT : NVML_SUCCESS;
        if (gpu->old) continue;
        switch (field->fieldId) {
        case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION:
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
            field->value.uiVal = NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET;
            break;
        case NVML_FI_DEV_MEMORY_TEMP:
        case NVML_FI_DEV_RETIRED_SBE:
        case NVML_FI_DEV_RETIRED_DBE:
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
            field->value.ullVal = ~0ULL;
            field->value.uiVal = field->fieldId == NVML_FI_DEV_MEMORY_TEMP ? 66 : 4;
            break;
        case NVML_FI_DEV_NVLINK_ERROR_DL_CRC:
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
            field->value.ullVal = (1ULL << 32) + field->scopeId;
            break;
        default:
            field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        }
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t gpu, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t counter,
                                         unsigned long long *out) {
    NEW_ONLY;
    return GIVE((kind == NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? 2 : 30) + (counter == NVML_VOLATILE_ECC ? 0 : 1ULL << 33));
}
nvmlReturn_t nvmlDeviceGetMemoryErrorCounter(nvmlDevice_t gpu, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t counter,
                                             nvmlMemoryLocation_t location, unsigned long long *out) {
    REQUIRE(location == NVML_MEMORY_LOCATION_DRAM);
    return GIVE(kind == NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? 2 : 25);
}
nvmlReturn_t nvmlDeviceGetRowRemapperHistogram(nvmlDevice_t gpu, nvmlRowRemapperHistogramValues_t *out) {
    NEW_ONLY;
    out->max = 600, out->none = 3;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t gpu, nvmlEccSramErrorStatus_t *out) {
    NEW_ONLY;
    VERSION(nvmlEccSramErrorStatus_v1);
    out->bThresholdExceeded = 1;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t gpu, unsigned *corrRows, unsigned *uncRows, unsigned *isPending,
                                       unsigned *failureOccurred) {
    NEW_ONLY;
    *corrRows = 6, *uncRows = 7, *isPending = !getenv("REMAP_IS_DONE"), *failureOccurred = 0;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t gpu, nvmlEnableState_t *out) {
    return gpu->old ? GIVE(NVML_FEATURE_ENABLED) : NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t gpu, nvmlRepairStatus_t *out) {
    if (gpu->old) return NVML_ERROR_UNKNOWN;
    VERSION(nvmlRepairStatus_v1);
    out->bTpcRepairPending = 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t gpu, unsigned link, nvmlEnableState_t *out) {
    NEW_ONLY;
    REQUIRE(link < 3);
    return GIVE(link == 1 ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED);
}
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t gpu, unsigned link, nvmlIntNvLinkDeviceType_t *out) {
    return GIVE(link ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH);
}
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo(nvmlDevice_t gpu, unsigned link, nvmlPciInfo_t *out) {
    return nvmlDeviceGetPciInfo(&gpus[1], out);
}
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t gpu, nvmlGpuFabricInfoV_t *out) {
    NEW_ONLY;
    VERSION(nvmlGpuFabricInfo_v3);
    nvmlGpuFabricInfo_v3_t *info = (nvmlGpuFabricInfo_v3_t *)out;
    info->clusterUuid[1] = 0xab, info->clusterUuid[15] = 1, info->cliqueId = 32766;
    info->healthSummary = NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY;
    info->state = NVML_GPU_FABRIC_STATE_COMPLETED, info->status = NVML_ERROR_TIMEOUT;
    info->healthMask = NVML_GPU_FABRIC_HEALTH_MASK_ROUTE_UNHEALTHY_TRUE << NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY
                     | NVML_GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_FALSE << NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t gpu, unsigned *out) { NEW_ONLY; return GIVE(10); }
nvmlReturn_t nvmlDeviceGetPlatformInfo(nvmlDevice_t gpu, nvmlPlatformInfo_t *out) {
    NEW_ONLY;
    VERSION(nvmlPlatformInfo_v2);
    snprintf((char *)out->chassisSerialNumber, sizeof out->chassisSerialNumber, "1820000000001");
    out->slotNumber = 255, out->trayIndex = 0, out->moduleId = 2;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t gpu, nvmlGpuFabricInfo_t *out) {
    out->state = NVML_GPU_FABRIC_STATE_IN_PROGRESS, out->status = NVML_SUCCESS;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t gpu, unsigned *currentMode, unsigned *pendingMode) {
    NEW_ONLY;
    *currentMode = NVML_DEVICE_MIG_ENABLE, *pendingMode = NVML_DEVICE_MIG_DISABLE;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t gpu, unsigned *out) { return GIVE(7); }
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t gpu, unsigned index, nvmlDevice_t *out) {
    return index == 1 ? GIVE(&mig_device) : NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t gpu, unsigned profile, nvmlGpuInstanceProfileInfo_v2_t *out) {
    VERSION(nvmlGpuInstanceProfileInfo_v2);
    REQUIRE(profile == NVML_GPU_INSTANCE_PROFILE_3_SLICE);
    out->id = 9, out->instanceCount = 2;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t gpu, unsigned profileId, nvmlGpuInstance_t *found, unsigned *out) {
    REQUIRE(profileId == 9);
    for (unsigned at = 0; at < instance_count; at++) found[at] = &instances[at];
    return GIVE(instance_count);
}
nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t instance, nvmlGpuInstanceInfo_t *out) {
    out->placement.start = instance->start, out->placement.size = instance->size;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t gpu, unsigned profileId,
                                                      const nvmlGpuInstancePlacement_t *placement, nvmlGpuInstance_t *out) {
    REQUIRE(profileId == 9 && instance_count < 2);
    instances[instance_count] = (struct nvmlGpuInstance_st){placement->start, placement->size, 0};
    return GIVE(&instances[instance_count++]);
}
nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfoV(nvmlGpuInstance_t instance, unsigned profile, unsigned engine,
                                                           nvmlComputeInstanceProfileInfo_v2_t *out) {
    VERSION(nvmlComputeInstanceProfileInfo_v2);
    REQUIRE(profile == NVML_COMPUTE_INSTANCE_PROFILE_1_SLICE && engine == NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED);
    out->id = 11, out->instanceCount = 3;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t instance, unsigned profileId,
                                                nvmlComputeInstance_t *found, unsigned *out) {
    REQUIRE(profileId == 11);
    return GIVE(instance->computes);
}
nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t instance, unsigned profileId, nvmlComputeInstance_t *out) {
    REQUIRE(profileId == 11);
    instance->computes++;
    return GIVE(NULL);
}
