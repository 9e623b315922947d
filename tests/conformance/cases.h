/* The cases of the conformance suite: collective by dtype by reduction by size. */
#ifndef TESTS_CASES_H
#define TESTS_CASES_H

#include "suite.h"

void add_cases(suite *self);

#endif
