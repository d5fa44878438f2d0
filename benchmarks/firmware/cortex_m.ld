/* The RAM of the micro:bit, and the flash of the MPS2. Both boards have them at these addresses. */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 16K
}
ENTRY(handle_reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    .bss : { *(.bss*) *(COMMON) bss_end = .; } > RAM
    data_load_address = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
