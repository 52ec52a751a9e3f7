# The Tensix kernels, as one RISC-V image inside the kernel library. Without a compiler it is empty.

file(GLOB tensix_card_sources CONFIGURE_DEPENDS src/tensix/card/*.c)
if(GANDER_TENSIX)
  find_program(GANDER_RISCV_GCC riscv64-unknown-elf-gcc)
endif()
if(GANDER_TENSIX AND GANDER_RISCV_GCC)
  set(tensix_image ${PROJECT_BINARY_DIR}/tensix.bin)
  set(folder ${PROJECT_SOURCE_DIR}/src/tensix)
  file(GLOB inputs CONFIGURE_DEPENDS ${folder}/protocol.h ${folder}/card/*)
  string(REGEX REPLACE "gcc$" "objcopy" objcopy ${GANDER_RISCV_GCC})
  add_custom_command(
    OUTPUT ${tensix_image} DEPENDS ${inputs} COMMAND_EXPAND_LISTS
    COMMAND ${GANDER_RISCV_GCC} -march=rv32im -mabi=ilp32 -std=gnu17 -O2 -ffreestanding -nostdlib
            -fno-tree-loop-distribute-patterns ${warnings} -I${PROJECT_SOURCE_DIR}/src
            -T ${folder}/card/image.ld ${folder}/card/start.S ${tensix_card_sources} -o tensix.elf
    COMMAND ${objcopy} -O binary tensix.elf ${tensix_image})
endif()
embed(kernels_common gander_tensix_image "${tensix_image}")
