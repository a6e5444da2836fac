/* Starts a program on QEMU's mps2-an386. Its output and exit status use semihosting. */
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define CPACR (*(volatile uint32_t *)0xe000ed88)
#define CPACR_FPU_FULL_ACCESS (0xfu << 20)
#define FAULT_EXIT_STATUS 255

extern char stack_top[];
void initialise_monitor_handles(void);
int main(void);

void handle_reset(void) {
    CPACR |= CPACR_FPU_FULL_ACCESS;
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    initialise_monitor_handles();
    const int status = main();
    fflush(stdout);
    _exit(status);
}

static void handle_fault(void) {
    _exit(FAULT_EXIT_STATUS);
}

__attribute__((section(".vectors"), used)) static const struct {
    void *initial_stack_pointer;
    void (*handlers[3])(void); /* reset, NMI, hard fault */
} vector_table = {stack_top, {handle_reset, handle_fault, handle_fault}};
