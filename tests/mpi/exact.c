/* Turns the conformance suite into native_conformance. MPI sums in an order of its own, so it gets
 * data for which the order does not matter. The linker sends the suite's job_join() here. */
#include "trial.h"

job join_as_usual(void) __asm__("__real_job_join");
job join_with_exact_data(void) __asm__("__wrap_job_join");

job join_with_exact_data(void)
{
    job self = join_as_usual();

    self.flavour = EXACT;
    return self;
}
