/* As much of XLA's FFI as a custom call needs. It is declared here so that the plugin builds
 * without jaxlib. XLA adds fields only at the ends of these structs. */
#ifndef JAX_FFI_H
#define JAX_FFI_H

#include <stddef.h>
#include <stdint.h>

enum {
    FFI_METADATA_EXTENSION = 1,
    FFI_TOKEN = 17,
    FFI_UNKNOWN_ERROR = 2
};

typedef struct ffi_error ffi_error;

/* Most structs start with this. */
typedef struct ffi_head {
    size_t struct_size;
    struct ffi_extension *extension;
} ffi_head;

typedef struct ffi_version {
    ffi_head head;
    int major;
    int minor;
} ffi_version;

typedef struct ffi_metadata {
    size_t struct_size;
    ffi_version version;
    uint32_t traits;
} ffi_metadata;

typedef struct ffi_extension {
    size_t struct_size;
    int type;
    struct ffi_extension *next;
    /* Only for FFI_METADATA_EXTENSION. */
    ffi_metadata *metadata;
} ffi_extension;

typedef struct ffi_error_arguments {
    ffi_head head;
    const char *message;
    int code;
} ffi_error_arguments;

typedef struct ffi_stream_arguments {
    ffi_head head;
    void *context;
    void *stream;
} ffi_stream_arguments;

typedef struct ffi_api {
    ffi_head head;
    ffi_version version;
    const void *internal;
    ffi_error *(*create_error)(ffi_error_arguments *arguments);
    void (*unused[3])(void);
    ffi_error *(*get_stream)(ffi_stream_arguments *arguments);
} ffi_api;

typedef struct ffi_buffer {
    ffi_head head;
    int dtype;
    void *data;
} ffi_buffer;

typedef struct ffi_buffers {
    ffi_head head;
    int64_t count;
    int *types;
    ffi_buffer **items;
} ffi_buffers;

typedef struct ffi_string {
    const char *data;
    size_t length;
} ffi_string;

/* They are sorted by name. The calls here have only strings. */
typedef struct ffi_attributes {
    ffi_head head;
    int64_t count;
    int *types;
    ffi_string **names;
    ffi_string **values;
} ffi_attributes;

typedef struct ffi_frame {
    ffi_head head;
    const ffi_api *api;
    void *context;
    int stage;
    ffi_buffers operands;
    ffi_buffers results;
    ffi_attributes attributes;
} ffi_frame;

typedef ffi_error *ffi_handler(ffi_frame *frame);

#endif
