/* NCCL, loaded at run time. It is the copy that the process or its framework has already, since two
 * of them in one process would each set up the devices.
 *
 * A test compares all that is declared here with the nccl.h of an old release and of a new one. */
#ifndef TRANSPORTS_NCCL_LIBRARY_H
#define TRANSPORTS_NCCL_LIBRARY_H

#include "cuda_driver.h"

typedef struct ncclComm *ncclComm_t;
typedef unsigned nccl_result;
typedef unsigned nccl_type;
typedef unsigned nccl_op;

typedef struct nccl_unique_id {
    char bytes[128];
} nccl_unique_id;

/* ncclConfig_t as it was in 2.14. A later NCCL gives the fields that came since their defaults. */
typedef struct nccl_config {
    size_t size;
    unsigned magic;
    unsigned version;
    int blocking;
} nccl_config;

enum {
    /* This is the first version with non-blocking communicators. */
    OLDEST_NCCL = 21400
};

#define NCCL_NON_BLOCKING_CONFIG ((nccl_config){sizeof(nccl_config), 0xcafebeef, OLDEST_NCCL, 0})

#define NCCL_CONSTANTS(X)                                                                          \
    X(NCCL_SUCCESS, ncclSuccess, 0)                                                                \
    X(NCCL_REMOTE_ERROR, ncclRemoteError, 6)                                                       \
    X(NCCL_IN_PROGRESS, ncclInProgress, 7)                                                         \
    X(NCCL_SUM, ncclSum, 0)                                                                        \
    X(NCCL_PRODUCT, ncclProd, 1)                                                                   \
    X(NCCL_MAX, ncclMax, 2)                                                                        \
    X(NCCL_MIN, ncclMin, 3)                                                                        \
    X(NCCL_INT8, ncclInt8, 0)                                                                      \
    X(NCCL_UINT8, ncclUint8, 1)                                                                    \
    X(NCCL_INT32, ncclInt32, 2)                                                                    \
    X(NCCL_UINT32, ncclUint32, 3)                                                                  \
    X(NCCL_INT64, ncclInt64, 4)                                                                    \
    X(NCCL_UINT64, ncclUint64, 5)                                                                  \
    X(NCCL_FLOAT16, ncclFloat16, 6)                                                                \
    X(NCCL_FLOAT32, ncclFloat32, 7)                                                                \
    X(NCCL_FLOAT64, ncclFloat64, 8)                                                                \
    X(NCCL_BFLOAT16, ncclBfloat16, 9)

enum {
#define X(name, theirs, value) name = (value),
    NCCL_CONSTANTS(X)
#undef X
};

/* The result, the name and the parameters. The second list takes the structs above. */
#define NCCL_PLAIN_FUNCTIONS(X)                                                                    \
    X(nccl_result, ncclAllGather, const void *, void *, size_t, nccl_type, ncclComm_t, CUstream)   \
    X(nccl_result, ncclAllReduce, const void *, void *, size_t, nccl_type, nccl_op, ncclComm_t,    \
      CUstream)                                                                                    \
    X(nccl_result, ncclBroadcast, const void *, void *, size_t, nccl_type, int, ncclComm_t,        \
      CUstream)                                                                                    \
    X(nccl_result, ncclCommAbort, ncclComm_t)                                                      \
    X(nccl_result, ncclCommDestroy, ncclComm_t)                                                    \
    X(nccl_result, ncclCommFinalize, ncclComm_t)                                                   \
    X(nccl_result, ncclCommGetAsyncError, ncclComm_t, nccl_result *)                               \
    X(const char *, ncclGetErrorString, nccl_result)                                               \
    X(const char *, ncclGetLastError, ncclComm_t)                                                  \
    X(nccl_result, ncclGetVersion, int *)                                                          \
    X(nccl_result, ncclGroupEnd, void)                                                             \
    X(nccl_result, ncclGroupStart, void)                                                           \
    X(nccl_result, ncclRecv, void *, size_t, nccl_type, int, ncclComm_t, CUstream)                 \
    X(nccl_result, ncclReduce, const void *, void *, size_t, nccl_type, nccl_op, int, ncclComm_t,  \
      CUstream)                                                                                    \
    X(nccl_result, ncclReduceScatter, const void *, void *, size_t, nccl_type, nccl_op,            \
      ncclComm_t, CUstream)                                                                        \
    X(nccl_result, ncclSend, const void *, size_t, nccl_type, int, ncclComm_t, CUstream)
#define NCCL_FUNCTIONS(X)                                                                          \
    NCCL_PLAIN_FUNCTIONS(X)                                                                        \
    X(nccl_result, ncclCommInitRankConfig, ncclComm_t *, int, nccl_unique_id, int, nccl_config *)  \
    X(nccl_result, ncclGetUniqueId, nccl_unique_id *)

typedef struct nccl_functions {
#define X(result, name, ...) result (*name)(__VA_ARGS__);
    NCCL_FUNCTIONS(X)
#undef X
} nccl_functions;

/* It is whole once nccl_library_load() has succeeded, and never changes afterwards. */
extern nccl_functions nccl;

/* The driver has been loaded. The message says what was found, or what to install. Any thread. */
roundel_status nccl_library_load(roundel_fault *fault);

#endif
