/* Copies between any host memory and the device that happen when the stream gets there. The
 * double's own would wait for pageable memory, and that wait would be counted as Roundel's. */
#ifndef DOUBLES_TENSORFLOW_PAGEABLE_H
#define DOUBLES_TENSORFLOW_PAGEABLE_H

#include <stddef.h>

void download_pageable(void *stream, void *to, void *from, size_t bytes);
void upload_pageable(void *stream, void *to, const void *from, size_t bytes);

#endif
