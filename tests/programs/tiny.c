/* SPDX-License-Identifier: MIT */
/* Exits at once, with no C library: one instruction counted before the exec would show. */
#if defined(__x86_64__)
__asm__(".text; .globl _start; _start: mov $60, %eax; xor %edi, %edi; syscall");
#elif defined(__aarch64__)
__asm__(".text; .globl _start; _start: mov x8, #93; mov x0, #0; svc #0");
#else
#error "tiny is written for x86-64 and arm64"
#endif
