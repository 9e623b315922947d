/* A quick hash for tables and fingerprints. It is no defence against chosen input. */
#ifndef SUPPORT_HASH_H
#define SUPPORT_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t hash_word(uint64_t hash, uint64_t word)
{
    /* 2^64 over the golden ratio. Folding the product lets the high bits reach the low ones. */
    __uint128_t product = (__uint128_t)(hash ^ word) * 0x9e3779b97f4a7c15U;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_bytes(uint64_t hash, const void *data, size_t length)
{
    const unsigned char *at = data;
    uint64_t word;

    hash = hash_word(hash, ~(uint64_t)length);
    for (; length >= sizeof word; at += sizeof word, length -= sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = hash_word(hash, word);
    }
    for (word = 0; length > 0; length--)
        word = word << 8 | *at++;
    return hash_word(hash, word);
}

#endif
