/* It compiles only if what Roundel declares of the driver and of NCCL is what NVIDIA's headers do.
 */
#include "cuda_driver.h"
#include "nccl/library.h"

#include <cuda.h>

/* Until 2.24, nccl.h has bfloat16 only after this, which CUDA defines for C++ alone. */
#define __CUDA_BF16_TYPES_EXIST__ /* NOLINT(bugprone-reserved-identifier, cert-dcl37-c,            \
                                     cert-dcl51-cpp) */
#include <nccl.h>

#define HAS_TYPE(function, ...) __builtin_types_compatible_p(__typeof__(function), __VA_ARGS__)

#define X(prefix, name, value) _Static_assert(prefix##name == (value), #name);
CUDA_CONSTANTS(X)
#undef X

#define X(name, suffix, ...) _Static_assert(HAS_TYPE(name##suffix, CUresult(__VA_ARGS__)), #name);
CUDA_FUNCTIONS(X)
#undef X

#define X(name, theirs, value) _Static_assert((theirs) == (value), #name);
NCCL_CONSTANTS(X)
#undef X

#define X(result, name, ...) _Static_assert(HAS_TYPE(name, result(__VA_ARGS__)), #name);
NCCL_PLAIN_FUNCTIONS(X)
#undef X

_Static_assert(HAS_TYPE(ncclGetUniqueId, nccl_result(ncclUniqueId *)) &&
                   HAS_TYPE(ncclCommInitRankConfig,
                            nccl_result(ncclComm_t *, int, ncclUniqueId, int, ncclConfig_t *)),
               "the calls that take structs");
_Static_assert(sizeof(nccl_unique_id) == sizeof(ncclUniqueId), "the id");
_Static_assert(offsetof(nccl_config, magic) == offsetof(ncclConfig_t, magic) &&
                   offsetof(nccl_config, version) == offsetof(ncclConfig_t, version) &&
                   offsetof(nccl_config, blocking) == offsetof(ncclConfig_t, blocking),
               "the configuration");
_Static_assert(OLDEST_NCCL == NCCL_VERSION(2, 14, 0), "how versions are numbered");
