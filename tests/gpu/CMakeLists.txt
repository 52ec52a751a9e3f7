# The GPU kernels on fibres. Programs that link `fibres` get its driver in place of the library's.

# Sanitizers cannot follow a change of stacks. Guard pages and alignment traps stand in for them.
set(on_fibres -fno-sanitize=all -fno-strict-aliasing)
foreach(instruction mma-16x8x16 mfma-16x16x16 mfma-16x16x32 mfma-32x32x8 wmma-16x16x32)
  string(TOUPPER ${instruction} macro)
  string(REPLACE "-" "_" macro ${macro})
  string(REGEX REPLACE "^MMA.*" LAYOUT_MMA macro ${macro})
  set(sources ${gpu_kernel_sources})
  if(instruction MATCHES 32x32)
    list(FILTER sources INCLUDE REGEX "/attention.c$")
  endif()
  add_library(${instruction} MODULE ${sources} matrix_unit.c)
  target_include_directories(${instruction} PRIVATE .)
  target_compile_definitions(${instruction} PRIVATE ${macro})
  target_compile_options(${instruction} PRIVATE ${on_fibres})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS
                              "-O1;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")
  list(APPEND modules ${instruction})
endforeach()

add_library(fibres OBJECT driver.c scheduler.c)
target_compile_definitions(fibres PRIVATE MODULES="${CMAKE_CURRENT_BINARY_DIR}")
set_source_files_properties(scheduler.c PROPERTIES COMPILE_OPTIONS "${on_fibres}")
target_link_options(fibres INTERFACE -rdynamic)
add_dependencies(fibres ${modules})

add_executable(gander_fibres ${PROJECT_SOURCE_DIR}/apps/cli/main.c $<TARGET_OBJECTS:gander_apps>)
target_link_libraries(gander_fibres PRIVATE fibres sampled gander PkgConfig::CLI)
add_executable(probe_fibres ../probe.c)
target_link_libraries(probe_fibres PRIVATE fibres gander)
add_executable(test_gpu_fibres ../unit/gpu.c)
target_link_libraries(test_gpu_fibres PRIVATE fibres gander PkgConfig::CMOCKA)
add_custom_target(fibre_programs DEPENDS gander_fibres probe_fibres test_gpu_fibres)
