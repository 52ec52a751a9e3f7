add_executable(test_kernels unit/kernels.c)
target_link_libraries(test_kernels PRIVATE gander_kernels)
add_test(NAME kernels COMMAND test_kernels 1 $<IF:$<BOOL:${CMAKE_CROSSCOMPILING}>,1,2>)
# A program that links this gets, in a quick build, fewer cases than the library's harness draws.
add_library(sampled INTERFACE)
if(GANDER_QUICK)
  target_sources(sampled INTERFACE ${PROJECT_SOURCE_DIR}/src/selftest/harness.c)
  target_compile_definitions(sampled INTERFACE SELFTEST_CASES=16)
endif()
if(CMAKE_CROSSCOMPILING OR GANDER_SANITIZE)
  target_link_libraries(test_kernels PRIVATE sampled)
endif()
if(NOT GANDER_ENGINE)
  return()
endif()

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
add_compile_definitions(FIXTURE="${CMAKE_CURRENT_SOURCE_DIR}/fixture/model"
                        CACHE="${CMAKE_CURRENT_BINARY_DIR}/cache")

foreach(name base ops stream sampler engine odds speculation prefix form calls jobs)
  add_executable(test_${name} unit/${name}.c)
  target_link_libraries(test_${name} PRIVATE gander PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND test_${name})
endforeach()

add_executable(test_gpu unit/gpu.c)
target_link_libraries(test_gpu PRIVATE gander PkgConfig::CMOCKA)
foreach(name probe tensors)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE gander)
endforeach()

# The AVX-512 kernels over plain C intrinsics. Their objects take the place of the library's.
if("avx512" IN_LIST isas AND NOT GANDER_SANITIZE AND NOT APPLE)
  add_library(emulated INTERFACE)
  foreach(isa avx512 avx512bf16)
    set(definitions ${flags_${isa}})
    list(FILTER definitions INCLUDE REGEX "^-D")
    add_library(emulated_${isa} OBJECT ${templates})
    target_include_directories(emulated_${isa} BEFORE PRIVATE emulated)
    target_compile_options(emulated_${isa} PRIVATE -DGANDER_TARGET=${isa} ${definitions}
                           ${flags_avx2} ${hurried} -Wno-psabi)
    target_sources(emulated INTERFACE $<TARGET_OBJECTS:emulated_${isa}>)
  endforeach()
  target_sources(emulated INTERFACE emulated/cpu.c)
  target_link_options(emulated INTERFACE -Wl,--wrap=gander_cpu_has)

  add_executable(test_kernels_emulated unit/kernels.c)
  target_link_libraries(test_kernels_emulated PRIVATE emulated gander_kernels)
  add_test(NAME kernels_emulated COMMAND test_kernels_emulated 1 1)
  add_executable(probe_emulated probe.c)
  target_link_libraries(probe_emulated PRIVATE emulated gander)
endif()

if(NOT APPLE)
  add_subdirectory(gpu EXCLUDE_FROM_ALL)
endif()

add_subdirectory(tensix)

add_executable(ask ../examples/ask.c)
target_link_libraries(ask PRIVATE gander)
add_test(NAME example COMMAND ask ${CMAKE_CURRENT_SOURCE_DIR}/fixture/model "What is 3 + 4?")
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "^It is 7.\n$"
                                        ENVIRONMENT GANDER_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cache)

# The Python package, as a wheel would lay it out.
file(GLOB package_files CONFIGURE_DEPENDS ../python/gander/*.py ../python/gander/ops ../include/gander/*)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/gander)
foreach(library gander gander_kernels)
  list(APPEND package_files ${PROJECT_BINARY_DIR}/lib${library}${CMAKE_SHARED_LIBRARY_SUFFIX})
endforeach()
foreach(file ${package_files})
  get_filename_component(name ${file} NAME)
  file(CREATE_LINK ${file} ${PROJECT_BINARY_DIR}/python/gander/${name} SYMBOLIC)
endforeach()
