/* The first words of the image, as protocol.h gives them. Each role's stack is in its own RAM. */
    .section .start, "ax"
    j 1f
    j 2f
    j 3f

    .text
1:  li sp, 0xFFB02000
    j run_reader
2:  li sp, 0xFFB01000
    j run_compute
3:  li sp, 0xFFB02000
    j run_writer
