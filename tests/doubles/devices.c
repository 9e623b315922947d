/* The devices, and each thread's last error. */
#include <stdio.h>
#include <string.h>

#include "runtime.h"

static _Thread_local cudaError_t last_error;

static int device_count(void)
{
    int count = setting("DOUBLE_DEVICES", 8);

    REQUIRE(count >= 0 && count <= MOST_DEVICES, "DOUBLE_DEVICES is not 0 to %d", MOST_DEVICES);
    return count;
}

static cudaError_t check_device(int device)
{
    if (device_count() == 0)
        return failure(cudaErrorNoDevice);
    return device >= 0 && device < device_count() ? cudaSuccess : failure(cudaErrorInvalidDevice);
}

cudaError_t failure(cudaError_t error)
{
    last_error = error;
    return error;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = device_count();
    return check_device(0);
}

cudaError_t cudaGetDevice(int *device)
{
    *device = chosen_device();
    return check_device(*device);
}

cudaError_t cudaSetDevice(int device)
{
    cudaError_t error = check_device(device);

    if (error == cudaSuccess)
        choose_device(device);
    return error;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    cudaError_t error = check_device(device);

    if (error != cudaSuccess)
        return error;
    *prop = (struct cudaDeviceProp){.major = 9, .pciBusID = device, .memoryPoolsSupported = 1};
    (void)snprintf(prop->name, sizeof prop->name, "CPU double");
    /* Only the last byte differs, so a comparison of a prefix goes wrong. */
    memset(prop->uuid.bytes, 'd', sizeof prop->uuid.bytes);
    prop->uuid.bytes[sizeof prop->uuid.bytes - 1] = (char)device;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;

    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorNotReady:
        return "device not ready";
    default:
        return "unrecognized error code";
    }
}
