#include "glue.h"

#include <dlfcn.h>
#include <functional>
#include <new>
#include <optional>
#include <string>

using done_function = std::function<void()>;

static_assert(sizeof(done_function) <= sizeof(done_storage), "there must be room for it");

void done_keep(done_storage *room, void *done)
{
    new (room) done_function(std::move(*static_cast<done_function *>(done)));
}

void done_call(done_storage *room)
{
    auto *done = std::launder(reinterpret_cast<done_function *>(room));

    (*done)();
    done->~done_function();
}

/* TensorFlow's libraries are never unloaded. */
template <typename function> static function *find(const char *library, const char *symbol)
{
    void *loaded = dlopen(library, RTLD_NOW | RTLD_NOLOAD);

    return loaded != nullptr ? reinterpret_cast<function *>(dlsym(loaded, symbol)) : nullptr;
}

static const char framework[] = "libtensorflow_framework.so.2";

bool tf_gpu_is_pluggable(void)
{
    auto *is_pluggable = find<bool(const std::string &)>(
        framework, "_ZN10tensorflow13DeviceFactory17IsPluggableDeviceERKNSt7__cxx1112basic_stringIc"
                   "St11char_traitsIcESaIcEEE");

    return is_pluggable != nullptr && is_pluggable("GPU");
}

/* How Eigen::GpuDevice and its StreamInterface begin. Every custom op for a GPU has this compiled
 * into it, as GpuDevice::stream() is inline. */
struct stream_interface {
    const struct {
        void *destructors[2];
        void *const &(*stream)(const stream_interface *);
    } * virtual_functions;
};

struct gpu_device {
    const stream_interface *interface;
};

/* OpKernelContext::eigen_device<Eigen::GpuDevice>(). */
static auto find_eigen_device()
{
    return find<const gpu_device &(const void *)>(
        framework, "_ZNK10tensorflow15OpKernelContext12eigen_deviceIN5Eigen9GpuDeviceEEERKT_v");
}

bool tf_has_cuda_devices(void)
{
    auto *is_cuda_build = find<bool()>(framework, "_ZN10tensorflow19IsGoogleCudaEnabledEv");

    return is_cuda_build != nullptr && is_cuda_build() && find_eigen_device() != nullptr;
}

void *tf_cuda_stream(const void *context)
{
    static auto *const eigen_device = find_eigen_device();
    const stream_interface *interface = eigen_device(context).interface;

    return interface->virtual_functions->stream(interface);
}

bool xla_register_target(const char *name, void *function, const char *platform)
{
    const char *library = "libtensorflow_cc.so.2";

    /* xla::CustomCallTargetRegistry's Global() and Register(). */
    auto *global = find<void *()>(library, "_ZN3xla24CustomCallTargetRegistry6GlobalEv");
    auto *add = find<void(void *, const std::string &, void *, const std::string &)>(
        library, "_ZN3xla24CustomCallTargetRegistry8RegisterERKNSt7__cxx1112basic_stringIcSt11"
                 "char_traitsIcESaIcEEEPvS8_");
    if (global == nullptr || add == nullptr)
        return false;
    add(global(), name, function, platform);
    return true;
}

/* The function for this, XlaCustomCallStatusSetFailure(), is not exported. */
void xla_fail_call(void *status, const char *message)
{
    *static_cast<std::optional<std::string> *>(status) = message;
}
