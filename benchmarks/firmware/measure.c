/* Prints the bits of each row's prediction with its timer ticks, and then the peak stack usage.
   This file uses neither libc nor float arithmetic, so a model's size includes all it links. */
#include "board.h"
#include "nearkin.h"

#include "rows.h" /* N_ROWS, N_FEATURES, and the bit patterns of the floats in `rows` */

#define STACK_FILL_PATTERN 0xA5

uint32_t predict_row(const float *row);

static union {
    float values[N_FEATURES];
    volatile uint32_t bits[N_FEATURES];
} row;

static void print_hex(uint32_t value, char terminator)
{
    for (int shift = 28; shift >= 0; shift -= 4)
        board_write_char("0123456789abcdef"[value >> shift & 15]);
    board_write_char(terminator);
}

int main(void)
{
    volatile uint8_t stack_base;
    volatile uint8_t *byte;
    board_init();
    for (byte = board_get_heap_start(); (uintptr_t)byte < (uintptr_t)&stack_base - 32; byte++)
        *byte = STACK_FILL_PATTERN;
    for (int i = 0; i < N_ROWS; i++) {
        for (int j = 0; j < N_FEATURES; j++)
#ifdef __AVR__
            row.bits[j] = pgm_read_dword(&rows[i][j]);
#else
            row.bits[j] = rows[i][j];
#endif
        board_start_timer();
        const uint32_t prediction = predict_row(row.values);
        const uint32_t ticks = board_read_timer();
        print_hex(prediction, ' ');
        print_hex(ticks, '\n');
    }
    for (byte = board_get_heap_start(); *byte == STACK_FILL_PATTERN;) byte++;
    print_hex((uintptr_t)&stack_base - (uintptr_t)byte, '\n');
    board_halt();
    return 0;
}
