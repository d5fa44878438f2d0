/* A Cortex-M board in QEMU. Semihosting is the output, and SysTick is the timer. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

enum { SYS_WRITEC = 0x03, SYS_EXIT = 0x18 };
enum { REASON_APPLICATION_EXIT = 0x20026, REASON_RUNTIME_ERROR = 0x20023 };

extern volatile uint8_t data_load_address[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);

static uint32_t start_ticks;

static void call_semihosting(int operation, uintptr_t argument)
{
    register int r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

void handle_reset(void)
{
    volatile uint8_t *source = data_load_address;
    volatile uint8_t *destination = data_start;
    while (destination != data_end) *destination++ = *source++;
    while (destination != bss_end) *destination++ = 0;
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xF << 20;
#endif
    main();
}

static void handle_fault(void) { call_semihosting(SYS_EXIT, REASON_RUNTIME_ERROR); }

__attribute__((section(".vectors"), used)) static const struct {
    volatile uint8_t *initial_stack_pointer;
    void (*handlers[3])(void);
} vector_table = {stack_top, {handle_reset, handle_fault, handle_fault}};

void board_init(void)
{
    SYSTICK_RELOAD = 0xFFFFFF;
    SYSTICK_CONTROL = 5;
}

void board_halt(void) { call_semihosting(SYS_EXIT, REASON_APPLICATION_EXIT); }
void board_write_char(char character) { call_semihosting(SYS_WRITEC, (uintptr_t)&character); }
void board_start_timer(void) { start_ticks = SYSTICK_VALUE; }
uint32_t board_read_timer(void) { return (start_ticks - SYSTICK_VALUE) & 0xFFFFFF; }
volatile uint8_t *board_get_heap_start(void) { return bss_end; }
