/* SPDX-License-Identifier: MIT */
/* Lets go of inherited descriptors. A pipe that stayed open here would keep its other end waiting.
 */
#pragma once

#include <stddef.h>

/* Closes all but stderr and the `n` descriptors in `kept`. Stdin and stdout become /dev/null. */
void descriptors_drop(const int *kept, size_t n);

/* Points the standard descriptors up to `last` at /dev/null. */
void stdio_silence(int last);
