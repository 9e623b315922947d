/* Packing and unpacking: copies of many tensors at once, with any scaling and conversion on the
 * way. It is C and CUDA alike, so that the host can run exactly what the kernel does.
 *
 * A move is cut into units, each of which is 16 bytes in the narrower of the two formats. A block
 * of threads takes one tile of units, and neighbouring threads take neighbouring units. */
#ifndef NCCL_MOVES_H
#define NCCL_MOVES_H

#include <stddef.h>
#include <stdint.h>

#include "half.h"

enum {
    VECTOR_BYTES = 16,
    TILE_THREADS = 256,
    UNITS_FOR_A_THREAD = 4,
    TILE_UNITS = TILE_THREADS * UNITS_FOR_A_THREAD,
    /* They travel as the kernel's arguments, for which every driver has 4 KiB. */
    MAX_MOVES = 168,
    MAX_MOVE_COUNT = 1 << 30
};

typedef enum format {
    FORMAT_BYTES,
    FORMAT_FLOAT16,
    FORMAT_BFLOAT16,
    FORMAT_FLOAT32,
    FORMAT_FLOAT64
} format;

typedef struct conversion {
    format from;
    format to;
    /* A value is divided, and then multiplied. */
    double divisor;
    double factor;
    /* Unless it is 0, the value is then rounded as if `from` held it divided by this. */
    double rounding_headroom;
    /* What a move without a source writes, over and over. */
    uint64_t neutral;
} conversion;

typedef struct move {
    const char *from;
    char *to;
    /* Elements, or bytes for FORMAT_BYTES. From 1 to MAX_MOVE_COUNT. */
    int32_t count;
    int32_t first_tile;
} move;

/* The kernel's argument. It has a block for each tile, and each move's tiles follow the last's. */
typedef struct move_table {
    conversion how;
    int32_t count;
    move moves[MAX_MOVES];
} move_table;

typedef union __attribute__((aligned(VECTOR_BYTES))) vector {
    uint8_t bytes[VECTOR_BYTES];
    uint16_t halves[VECTOR_BYTES / 2];
    float singles[VECTOR_BYTES / 4];
    double doubles[VECTOR_BYTES / 8];
    uint64_t words[VECTOR_BYTES / 8];
} vector;

EVERYWHERE int format_bytes(format self)
{
    return self == FORMAT_BYTES ? 1 : self == FORMAT_FLOAT64 ? 8 : self == FORMAT_FLOAT32 ? 4 : 2;
}

EVERYWHERE int unit_length(format from, format to)
{
    return VECTOR_BYTES / format_bytes(format_bytes(from) < format_bytes(to) ? from : to);
}

EVERYWHERE int32_t tiles_for(const conversion *how, int32_t count)
{
    int32_t tile_length = TILE_UNITS * unit_length(how->from, how->to);

    return (count + tile_length - 1) / tile_length;
}

/* Loops have fixed lengths and fixed indices, so that a unit stays in registers. */
#if defined(__CUDACC__) || defined(__CUDA__)
#define UNROLLED _Pragma("unroll")
#define NOT_UNROLLED _Pragma("unroll 1")
#else
#define UNROLLED
#define NOT_UNROLLED
#endif

EVERYWHERE void load_vector(vector *out, const char *from, int bytes)
{
    if (bytes >= VECTOR_BYTES && (uintptr_t)from % VECTOR_BYTES == 0) {
        *out = *(const vector *)(const void *)from;
        return;
    }
    UNROLLED
    for (int i = 0; i < VECTOR_BYTES; i++)
        out->bytes[i] = i < bytes ? (uint8_t)from[i] : 0;
}

EVERYWHERE void store_vector(char *to, const vector *in, int bytes)
{
    if (bytes >= VECTOR_BYTES && (uintptr_t)to % VECTOR_BYTES == 0) {
        *(vector *)(void *)to = *in;
        return;
    }
    UNROLLED
    for (int i = 0; i < VECTOR_BYTES; i++) {
        if (i < bytes)
            to[i] = (char)in->bytes[i];
    }
}

EVERYWHERE float widen(format from, uint32_t bits)
{
    return from == FORMAT_FLOAT16 ? half_to_float(bits) : bfloat_to_float(bits);
}

EVERYWHERE uint16_t narrow(format to, float value)
{
    return (uint16_t)(to == FORMAT_FLOAT16 ? float_to_half(value) : float_to_bfloat(value));
}

EVERYWHERE void convert(const conversion *how, format from, format to, const vector *in,
                        vector *out, int i)
{
    if (from == FORMAT_FLOAT64) {
        out->doubles[i] = in->doubles[i] / how->divisor * how->factor;
        return;
    }

    float value = from == FORMAT_FLOAT32 ? in[i / 4].singles[i % 4] : widen(from, in->halves[i]);
    float headroom = (float)how->rounding_headroom;

    if (how->divisor != 1)
        value /= (float)how->divisor;
    value *= (float)how->factor;
    if (format_bytes(from) < format_bytes(to) && headroom != 0)
        value = widen(from, narrow(from, value / headroom)) * headroom;

    if (to == FORMAT_FLOAT32)
        out[i / 4].singles[i % 4] = value;
    else
        out->halves[i] = narrow(to, value);
}

EVERYWHERE void move_unit(const conversion *how, format from, format to, const move *whole,
                          int64_t unit)
{
    int length = unit_length(from, to);
    int64_t first = unit * length;
    int count = whole->count - first < length ? (int)(whole->count - first) : length;
    vector in[2];
    vector out[2];

    if (whole->from == NULL) {
        out[0].words[0] = out[0].words[1] = how->neutral;
        out[1] = out[0];
    } else {
        UNROLLED
        for (int at = 0; at < length * format_bytes(from); at += VECTOR_BYTES)
            load_vector(&in[at / VECTOR_BYTES], whole->from + first * format_bytes(from) + at,
                        count * format_bytes(from) - at);
        out[0] = in[0];
        UNROLLED
        for (int i = 0; from != FORMAT_BYTES && i < length; i++)
            convert(how, from, to, in, out, i);
    }
    UNROLLED
    for (int at = 0; at < length * format_bytes(to); at += VECTOR_BYTES)
        store_vector(whole->to + first * format_bytes(to) + at, &out[at / VECTOR_BYTES],
                     count * format_bytes(to) - at);
}

EVERYWHERE void move_share(const conversion *how, format from, format to, const move *whole,
                           int64_t tile, int thread)
{
    NOT_UNROLLED
    for (int turn = 0; turn < UNITS_FOR_A_THREAD; turn++) {
        int64_t unit =
            ((tile - whole->first_tile) * UNITS_FOR_A_THREAD + turn) * TILE_THREADS + thread;

        if (unit * unit_length(from, to) < whole->count)
            move_unit(how, from, to, whole, unit);
    }
}

EVERYWHERE const move *move_with_tile(const move *moves, int count, int64_t tile)
{
    int low = 0;

    while (count - low > 1) {
        int middle = (low + count) / 2;

        if (moves[middle].first_tile <= tile)
            low = middle;
        else
            count = middle;
    }
    return &moves[low];
}

/* One thread's work in one block. Each case is compiled for its own pair of formats. */
EVERYWHERE void run_moves(const move_table *table, int tile, int thread)
{
    const conversion *how = &table->how;
    const move *whole = move_with_tile(table->moves, table->count, tile);

#define CASE(source, target)                                                                       \
    if (how->from == FORMAT_##source && how->to == FORMAT_##target)                                \
    move_share(how, FORMAT_##source, FORMAT_##target, whole, tile, thread)

    CASE(BYTES, BYTES);
    CASE(FLOAT64, FLOAT64);
    CASE(FLOAT32, FLOAT32);
    CASE(FLOAT32, FLOAT16);
    CASE(FLOAT32, BFLOAT16);
    CASE(FLOAT16, FLOAT16);
    CASE(FLOAT16, FLOAT32);
    CASE(BFLOAT16, BFLOAT16);
    CASE(BFLOAT16, FLOAT32);
#undef CASE
}

#endif
