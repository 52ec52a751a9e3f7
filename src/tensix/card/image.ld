/* One image serves all three roles. It holds no variables: those are on the roles' stacks. */
SECTIONS
{
    .image 0 : { KEEP(*(.start)) KEEP(*(.word)) *(.text* .rodata* .srodata*) }
    .variables : { *(.data* .sdata* .bss* .sbss*) }
    ASSERT(SIZEOF(.variables) == 0, "roles may not share variables")
    ASSERT(. <= 0x10000, "the image runs into the mailbox")
}
