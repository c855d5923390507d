// What depends on the processor: system calls, and the way in.
//
// An entry whose slot is empty comes to `enter`, with the stub and its own index in scratch registers.
// For a function, `enter` saves every register that may hold an argument, asks `resolve`, and jumps on.
// No frame of ours is left on the stack, so exceptions pass. If the index has its top bit set, the caller
// wants the address itself: the loader asks so for a variable.

#define WANTS_ADDRESS 0x80000000u

#if defined(__x86_64__)

static long kernel(long number, long a, long b, long c, long d, long e) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}

// The mask 0x66 stands for the first 16 vector registers, in all their widths, which take 2,688 bytes.
// Bit 27 of CPUID's first leaf tells whether there is XSAVE.
__asm__(".text\n.globl enter\n.hidden enter\n"
        "enter: test %r11d, %r11d; jns 1f\n"
        "  mov %r10, %rdi; mov %r11d, %esi; xor %edx, %edx; jmp resolve\n"
        "1: push %rbp; mov %rsp, %rbp\n"
        "  push %rax; push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rbx\n"
        "  sub $2688, %rsp; and $-64, %rsp\n"
        "  mov $1, %eax; cpuid; mov %ecx, %ebx\n"
        "  bt $27, %ebx; jc 2f; fxsave (%rsp); jmp 3f\n"
        "2: lea 512(%rsp), %rdi; mov $8, %ecx; xor %eax, %eax; rep stosq\n"
        "  mov $0x66, %eax; xor %edx, %edx; xsave (%rsp)\n"
        "3: mov %r10, %rdi; mov %r11d, %esi; mov 8(%rbp), %rdx; call resolve; mov %rax, %r11\n"
        "  bt $27, %ebx; jc 4f; fxrstor (%rsp); jmp 5f\n"
        "4: mov $0x66, %eax; xor %edx, %edx; xrstor (%rsp)\n"
        "5: lea -64(%rbp), %rsp\n"
        "  pop %rbx; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi; pop %rax; pop %rbp\n"
        "  jmp *%r11\n");

#elif defined(__aarch64__)

// Otherwise atomic operations would call into libgcc.
#if !defined(__clang__) && __GNUC__ >= 10
#pragma GCC target("no-outline-atomics")
#endif

static long kernel(long number, long a, long b, long c, long d, long e) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
}

__asm__(".text\n.globl enter\n.hidden enter\n.p2align 2\n"
        "enter: tbz w17, 31, 1f\n"
        "  mov x0, x16; mov w1, w17; mov x2, xzr; b resolve\n"
        "1: stp x29, x30, [sp, -224]!; mov x29, sp\n"
        "  stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]; str x8, [sp, 80]\n"
        "  stp q0, q1, [sp, 96]; stp q2, q3, [sp, 128]; stp q4, q5, [sp, 160]; stp q6, q7, [sp, 192]\n"
        "  mov x0, x16; mov w1, w17; mov x2, x30; bl resolve; mov x17, x0\n"
        "  ldp q0, q1, [sp, 96]; ldp q2, q3, [sp, 128]; ldp q4, q5, [sp, 160]; ldp q6, q7, [sp, 192]\n"
        "  ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]; ldr x8, [sp, 80]\n"
        "  ldp x29, x30, [sp], 224\n"
        "  br x17\n");

#else
#error "CUDA's hosts are x86-64 and aarch64"
#endif
