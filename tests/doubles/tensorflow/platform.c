/* Registers the devices with TensorFlow. */
#include "device.h"

typedef struct sp_platform {
    size_t struct_size;
    void *extension;
    const char *name;
    const char *type;
    bool has_unified_memory;
    bool uses_bfc_allocator;
    bool grows_memory;
} sp_platform;

typedef struct sp_executor_request {
    size_t struct_size;
    void *extension;
    sp_executor *executor;
} sp_executor_request;

typedef struct sp_device_request {
    size_t struct_size;
    void *extension;
    int32_t ordinal;
    sp_device *device;
} sp_device_request;

typedef struct sp_timer_functions {
    size_t struct_size;
    void *extension;
    sp_any_function *nanoseconds;
} sp_timer_functions;

typedef struct sp_platform_functions {
    size_t struct_size;
    void *extension;
    void (*count_devices)(const sp_platform *, int *, tf_status *);
    void (*create_device)(const sp_platform *, sp_device_request *, tf_status *);
    sp_any_function *destroy_device;
    sp_any_function *create_device_functions;
    sp_any_function *destroy_device_functions;
    void (*create_executor)(const sp_platform *, sp_executor_request *, tf_status *);
    sp_any_function *destroy_executor;
    void (*create_timer_functions)(const sp_platform *, sp_timer_functions *, tf_status *);
    sp_any_function *destroy_timer_functions;
} sp_platform_functions;

typedef struct sp_registration {
    size_t struct_size;
    void *extension;
    int32_t version[3];
    sp_platform *platform;
    sp_platform_functions *functions;
    sp_any_function *destroy_platform;
    sp_any_function *destroy_functions;
} sp_registration;

/* Roundel sees this only if the library is loaded with RTLD_GLOBAL. Otherwise it takes the device
 * for another maker's. */
ROUNDEL_API const bool roundel_pluggable_streams_are_cuda = true;

ROUNDEL_API void SE_InitPlugin(sp_registration *out, tf_status *status);

static void count_devices(const sp_platform *platform, int *count, tf_status *status)
{
    (void)platform;
    (void)status;
    cudaGetDeviceCount(count);
}

static void create_device(const sp_platform *platform, sp_device_request *request,
                          tf_status *status)
{
    (void)platform;
    (void)status;
    *request->device =
        (sp_device){sizeof(sp_device), .ordinal = request->ordinal, .hardware_name = "CPU double"};
}

static void create_executor(const sp_platform *platform, sp_executor_request *request,
                            tf_status *status)
{
    (void)platform;
    (void)status;
    *request->executor = executor;
}

static void create_timer_functions(const sp_platform *platform, sp_timer_functions *out,
                                   tf_status *status)
{
    (void)platform;
    (void)status;
    *out = (sp_timer_functions){sizeof *out, .nanoseconds = refuse_call};
}

void SE_InitPlugin(sp_registration *out, tf_status *status)
{
    (void)status;
    if (tf_connect() != NULL)
        refuse_call();
    *out->platform = (sp_platform){sizeof(sp_platform), .name = "DOUBLE", .type = "GPU",
                                   .uses_bfc_allocator = true, .grows_memory = true};
    *out->functions = (sp_platform_functions){
        .struct_size = sizeof(sp_platform_functions),
        .count_devices = count_devices,
        .create_device = create_device,
        .destroy_device = do_nothing,
        .create_device_functions = do_nothing,
        .destroy_device_functions = do_nothing,
        .create_executor = create_executor,
        .destroy_executor = do_nothing,
        .create_timer_functions = create_timer_functions,
        .destroy_timer_functions = do_nothing,
    };
    out->destroy_platform = out->destroy_functions = do_nothing;
}
