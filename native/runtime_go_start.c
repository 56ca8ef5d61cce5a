/* Stands in for libc in a Go program without cgo, which cannot live beside libc's thread-local
 * storage. Go's `main` wants only its arguments, and runtime_go.c only `environ` and `mremap`. */
char **environ;

#define FUNCTION(name, code) __asm__(".text\n.globl " #name "\n" #name ":\n" code)

#ifdef __x86_64__
FUNCTION(_start, "mov (%rsp), %rdi\n"
                 "lea 8(%rsp), %rsi\n"
                 "lea 8(%rsi, %rdi, 8), %rax\n"
                 "mov %rax, environ(%rip)\n"
                 "jmp main");
FUNCTION(mremap, "mov %rcx, %r10\n"
                 "mov $25, %eax\n"
                 "syscall\n"
                 "ret");
#else
FUNCTION(_start, "ldr x0, [sp]\n"
                 "add x1, sp, #8\n"
                 "add x2, x1, x0, lsl #3\n"
                 "add x2, x2, #8\n"
                 "adrp x3, environ\n"
                 "str x2, [x3, :lo12:environ]\n"
                 "b main");
FUNCTION(mremap, "mov x8, #216\n"
                 "svc 0\n"
                 "ret");
#endif
