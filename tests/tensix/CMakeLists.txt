# The card's sources on host threads. `tensix_programs` builds what Python's tests load.

list(FILTER tensix_card_sources EXCLUDE REGEX runtime.c)
add_library(tensix_card OBJECT ${tensix_card_sources})
add_library(tensix_core OBJECT buffers.c coprocessor.c core.c)

add_library(tensix_model MODULE state.c)
target_link_libraries(tensix_model PRIVATE tensix_card tensix_core Threads::Threads m)
add_custom_target(tensix_programs DEPENDS tensix_model test_tensix gander_shared gander_kernels_shared)

add_executable(test_tensix ../unit/tensix.c)
target_include_directories(test_tensix PRIVATE .)
target_link_libraries(test_tensix PRIVATE tensix_card tensix_core gander PkgConfig::CMOCKA)
add_test(NAME tensix COMMAND test_tensix)
