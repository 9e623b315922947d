#ifndef COMPLAIN_H
#define COMPLAIN_H

#include <stdbool.h>
#include <stdio.h>

/* Prints an error and gives false, so that a function can `return complain(...)`. The format must
 * be a literal that ends its line. */
#define complain(...) (fprintf(stderr, "fashion_mnist: " __VA_ARGS__), false)

#endif
