/* Keeps the C library from giving a step's memory back to the system, to be touched anew in the
 * next.
 *
 * Gradients that wait for other ranks are alive together, and are then freed together. glibc trims
 * its heap when more is free than twice the largest block that it has unmapped, counting blocks of
 * up to 32 MiB. */
#ifndef TENSORFLOW_HEAP_H
#define TENSORFLOW_HEAP_H

/* Has it unmap one such block, the first time. A program's own mallopt() or MALLOC_ variables turn
 * that rule off, and so still hold. Any thread. */
void heap_keep_freed_memory(void);

#endif
