#ifndef NEGOTIATION_ARGUMENTS_H
#define NEGOTIATION_ARGUMENTS_H

#include "model/request.h"

/* Checks the arguments that depend on the request's team or on its data. The message says what the
 * rank gave: "splits that ...". */
roundel_status arguments_check(const request *request, roundel_fault *why);

#endif
