/* SPDX-License-Identifier: MIT */
#pragma once

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
