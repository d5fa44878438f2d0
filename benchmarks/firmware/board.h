/* The interface of a simulated board, which measure.c uses. */
#include <stdint.h>

void board_init(void);
void board_halt(void);
void board_write_char(char character);
void board_start_timer(void);
uint32_t board_read_timer(void);              /* The ticks since board_start_timer. */
volatile uint8_t *board_get_heap_start(void); /* The first byte past the static variables. */
