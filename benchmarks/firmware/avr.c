/* An ATmega328P in simavr. The UART is the output, and Timer1 counts cycles. */
#include <avr/interrupt.h>
#include <avr/sleep.h>

#include "board.h"

extern volatile uint8_t __heap_start;

static volatile uint16_t overflow_count;

ISR(TIMER1_OVF_vect) { overflow_count++; }

void board_init(void)
{
    UCSR0B = 1 << TXEN0;
    TIMSK1 = 1 << TOIE1;
    TCCR1B = 1 << CS10;
}

/* simavr exits when the chip sleeps with interrupts disabled. */
void board_halt(void)
{
    cli();
    sleep_mode();
}

void board_write_char(char character)
{
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = character;
}

void board_start_timer(void)
{
    TCNT1 = 0;
    TIFR1 = 1 << TOV1;
    overflow_count = 0;
    sei();
}

uint32_t board_read_timer(void)
{
    cli();
    const uint16_t low_word = TCNT1;
    const uint8_t is_overflow_pending = TIFR1 & 1 << TOV1 && low_word < 0x8000;
    return (uint32_t)(overflow_count + is_overflow_pending) << 16 | low_word;
}

volatile uint8_t *board_get_heap_start(void) { return &__heap_start; }
