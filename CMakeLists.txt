cmake_minimum_required(VERSION 3.20)
file(STRINGS include/gander/gander.h version REGEX "define GANDER_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(gander VERSION ${version} LANGUAGES C)

option(GANDER_ENGINE "Build the engine and the command; the kernels alone need no other library" ON)
option(GANDER_CUDA "Build the GPU kernels, if there is an nvcc" ON)
set(GANDER_CUDA_ARCHITECTURES 80 90 CACHE STRING "Compute capabilities to build for, rising")
option(GANDER_TENSIX "Build the Tensix kernels, if there is a RISC-V gcc" ON)
option(GANDER_TESTS "Build the tests; the engine's need cmocka" OFF)
option(GANDER_FUZZ "Build the fuzzers, which need clang" OFF)
option(GANDER_SANITIZE "Build with GANDER_SANITIZERS" OFF)
set(GANDER_SANITIZERS address,undefined CACHE STRING "Or thread")
option(GANDER_QUICK "For CI alone: kernels that build sooner and run slower, and fewer cases" OFF)
option(GANDER_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

set(warnings -Wall -Wextra -Wshadow -Wconversion -Wvla -Wstrict-prototypes -Wmissing-prototypes
             -Wno-missing-field-initializers $<$<BOOL:${GANDER_WERROR}>:-Werror>)
# Kernels spell out each FMA, so that results do not depend on the compiler.
add_compile_options(-ffp-contract=off -fno-math-errno ${warnings})
add_compile_definitions(_GNU_SOURCE)
include_directories(include src)
if(GANDER_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${GANDER_SANITIZERS} -fno-sanitize-recover=all)
  add_compile_definitions(GANDER_ROLLED)
  add_link_options(-fsanitize=${GANDER_SANITIZERS})
endif()

if(GANDER_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# A static library NAME and a shared NAME_shared, from the same objects.
function(add_libraries name)
  add_library(${name} STATIC ${ARGN})
  add_library(${name}_shared SHARED ${ARGN})
  set_target_properties(${name}_shared PROPERTIES OUTPUT_NAME ${name})
  if(NOT SKBUILD) # a wheel cannot hold the links
    set_target_properties(${name}_shared PROPERTIES
                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  endif()
  foreach(library ${name} ${name}_shared)
    set_target_properties(${library} PROPERTIES LINKER_LANGUAGE C)
    target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
  endforeach()
endfunction()

# Gives a target the bytes of a file, as NAME and NAME_bytes.
function(embed target name input)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(OUTPUT ${name}.c DEPENDS ${script} ${input}
                     COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DINPUT=${input} -DOUTPUT=${name}.c -P ${script})
  target_sources(${target} PRIVATE ${PROJECT_BINARY_DIR}/${name}.c)
endfunction()

# ---- Kernels: each *_tmpl.c is compiled once per instruction set ----

set(isas scalar)
set(flags_scalar -DGANDER_TARGET_SCALAR)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avxvnni avx512 avx512bf16)
  set(flags_avx2 -mavx2 -mfma -mf16c)
  set(flags_avxvnni ${flags_avx2} -mavxvnni)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
                   -DGANDER_TARGET_AVX512)
  set(flags_avx512bf16 ${flags_avx512} -mavx512bf16 -DGANDER_TARGET_BF16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND isas neon dotprod i8mm)
  set(flags_neon -march=armv8-a)
  set(flags_dotprod -march=armv8.2-a+dotprod)
  set(flags_i8mm -march=armv8.2-a+dotprod+i8mm)
endif()

find_package(Threads REQUIRED)
file(GLOB templates CONFIGURE_DEPENDS src/kernels/*_tmpl.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS
     src/base/*.c src/plan/*.c src/kernels/*.c src/gpu/*.c src/ops/*.c src/tensix/*.c src/selftest/*.c)
list(REMOVE_ITEM kernel_sources ${templates})
add_library(kernels_common OBJECT ${kernel_sources})
set(kernel_objects $<TARGET_OBJECTS:kernels_common>)
include(cmake/unrun.cmake)
foreach(isa ${isas})
  set(sources ${templates})
  leave_out_if_unrun(sources ${isa})
  add_library(kernels_${isa} OBJECT ${sources})
  target_compile_options(kernels_${isa} PRIVATE -DGANDER_TARGET=${isa} ${flags_${isa}})
  hurry_if_unrun(kernels_${isa} ${isa})
  list(APPEND kernel_objects $<TARGET_OBJECTS:kernels_${isa}>)
endforeach()
include(cmake/gpu.cmake)
include(cmake/tensix.cmake)
add_libraries(gander_kernels ${kernel_objects})

# ---- The engine and the command ----

if(GANDER_ENGINE)
  find_package(PkgConfig REQUIRED)
  set(engine_modules jansson libpcre2-8 libutf8proc libcurl libcrypto libxxhash
                     libjpeg libpng libwebp libwebpdemux libheif libexif sqlite3)
  pkg_check_modules(GANDER_MODULES REQUIRED IMPORTED_TARGET ${engine_modules})
  pkg_check_modules(CLI REQUIRED IMPORTED_TARGET jansson libedit libmicrohttpd libcrypto)

  file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS
       src/backend/*.c src/format/*.c src/text/*.c src/media/*.c src/models/*.c src/engine/*.c)
  add_library(gander_objects OBJECT ${engine_sources})
  embed(gander_objects gander_calibration_text ${PROJECT_SOURCE_DIR}/src/engine/calibration.txt)
  target_link_libraries(gander_objects PRIVATE PkgConfig::GANDER_MODULES)
  add_libraries(gander $<TARGET_OBJECTS:gander_objects>)
  target_link_libraries(gander PUBLIC gander_kernels PkgConfig::GANDER_MODULES)
  # The engine needs more of the kernels than they export, so its shared library holds them.
  target_link_libraries(gander_shared PRIVATE PkgConfig::GANDER_MODULES)
  target_sources(gander_shared PRIVATE ${kernel_objects})

  file(GLOB app_sources CONFIGURE_DEPENDS apps/cli/*.c apps/server/*.c)
  list(FILTER app_sources EXCLUDE REGEX "/main.c$")
  add_library(gander_apps OBJECT ${app_sources})
  embed(gander_apps chat_page ${PROJECT_SOURCE_DIR}/apps/server/page.html)
  target_include_directories(gander_apps PUBLIC apps/cli apps/server)
  target_link_libraries(gander_apps PUBLIC gander PkgConfig::CLI)
  add_executable(gander_cli apps/cli/main.c)
  set_target_properties(gander_cli PROPERTIES OUTPUT_NAME gander)
  target_link_libraries(gander_cli PRIVATE gander_apps)
endif()

include(cmake/install.cmake)
if(GANDER_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(GANDER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
