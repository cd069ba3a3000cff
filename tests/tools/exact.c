/* SPDX-License-Identifier: MIT */
/* Executes exactly 50,000,000 instructions in user mode, from its exec to its exit. */
#if defined(__x86_64__)
__asm__(".text; .globl _start; _start: mov $24999998, %ecx; 1: dec %ecx; jnz 1b;"
        "mov $60, %eax; xor %edi, %edi; syscall");
#elif defined(__aarch64__)
__asm__(".text; .globl _start; _start: ldr x1, =24999998; 1: subs x1, x1, #1; b.ne 1b;"
        "mov x8, #93; mov x0, #0; svc #0");
#else
#error "exact is written for x86-64 and arm64"
#endif
