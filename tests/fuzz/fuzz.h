/* What the libFuzzer targets share. scripts/fuzz builds and runs them. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include "wire.h"

/* Each target defines these two. The second passes real messages to save_seed(). */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
void make_seeds(void);

/* Makes the seeds in the folder that FUZZ_SEEDS names, if it is set. */
int LLVMFuzzerInitialize(int *argc, char ***argv);

void save_seed(blob bytes);

/* It aborts, so that libFuzzer keeps the input. */
_Noreturn void promise_broken(const char *file, int line, const char *condition);
#define REQUIRE(condition) ((condition) ? (void)0 : promise_broken(__FILE__, __LINE__, #condition))

/* These never fail: past the end of the input there are zeros, and blobs are cut short. */
unsigned take_byte(reader *in);
blob take_bytes(reader *in, size_t most);

#endif
