/* The processor time that the record layer's cipher takes, with the OpenSSL in PREFIX:
 *
 *     cc -O2 -D_GNU_SOURCE -Iinclude -Inet -Isupport -I$PREFIX/include benchmarks/cipher.c \
 *         net/record.c -L$PREFIX/lib -Wl,-rpath,$PREFIX/lib -lcrypto -o cipher && ./cipher
 */
#include <math.h>
#include <stdalign.h>
#include <stdio.h>
#include <time.h>

#include "macros.h"
#include "record.h"

enum {
    /* The fastest counts, since other work on the machine can only add time. */
    ROUNDS = 15,
    RECORDS_PER_ROUND = 2000,
    SHORT_BYTES = 64
};

static double processor_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Prints the mean of sealing and opening. False if a record did not open. */
static bool measure(cipher *sealer, cipher *opener, size_t bytes)
{
    static alignas(sizeof(record_header)) unsigned char payload[RECORD_PAYLOAD_BYTES];
    static alignas(sizeof(record_header)) unsigned char record[RECORD_BYTES];
    struct iovec part = {payload, bytes};
    double best = INFINITY;

    for (int round = 0; round < ROUNDS; round++) {
        double start = processor_seconds();

        for (uint64_t i = 0; i < RECORDS_PER_ROUND; i++) {
            record_task task = {.number = i, .record = record, .length = bytes, .parts = &part};

            cipher_run(sealer, &task);
            task.parts = NULL;
            cipher_run(opener, &task);
            if (!task.has_succeeded)
                return false;
        }

        double each = (processor_seconds() - start) / (2 * RECORDS_PER_ROUND);
        best = MIN(best, each);
    }
    return printf("%s, %zu B: %.0f ns, %.2f GB/s\n", cipher_describe(), bytes, best * 1e9,
                  (double)bytes / best * 1e-9) > 0;
}

int main(void)
{
    cipher *sealer = cipher_new();
    cipher *opener = cipher_new();
    bool is_sound = sealer != NULL && opener != NULL &&
                    measure(sealer, opener, RECORD_PAYLOAD_BYTES) &&
                    measure(sealer, opener, SHORT_BYTES);

    cipher_free(sealer);
    cipher_free(opener);
    return !is_sound;
}
