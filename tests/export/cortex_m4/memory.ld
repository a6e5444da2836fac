/* The 4 MB of SSRAM at address 0 of QEMU's mps2-an386. QEMU loads .data and zeroes .bss. */
ENTRY(handle_reset)
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data 0x200000 : { *(.data*) }
    .bss : { *(.bss*) *(COMMON) }
    end = ALIGN(8);
    stack_top = 0x400000;
}
