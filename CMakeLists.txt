cmake_minimum_required(VERSION 3.20)
project(gander LANGUAGES C)

option(GANDER_TESTS "Build the tests, which need cmocka" OFF)
option(GANDER_FUZZ "Build the fuzzers, which need clang" OFF)
option(GANDER_SANITIZE "Build with ASan and UBSan" OFF)
option(GANDER_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Kernels spell out each FMA, so that results do not depend on the compiler.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wconversion -Wvla
                    -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers
                    $<$<BOOL:${GANDER_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE)
if(GANDER_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(GANDER_SANITIZED)
  add_link_options(-fsanitize=address,undefined)
endif()

if(GANDER_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ENGINE REQUIRED IMPORTED_TARGET
                  jansson libpcre2-8 libutf8proc libcurl libcrypto libxxhash
                  libjpeg libpng libwebp libwebpdemux libheif libexif sqlite3)
pkg_check_modules(CLI REQUIRED IMPORTED_TARGET jansson libedit)

# ---- Kernels: each *_tmpl.c is compiled once per instruction set ----

set(isas scalar)
set(flags_scalar -DGANDER_TARGET_SCALAR)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512 avx512bf16)
  set(flags_avx2 -mavx2 -mfma)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
                   -DGANDER_TARGET_AVX512)
  set(flags_avx512bf16 ${flags_avx512} -mavx512bf16 -DGANDER_TARGET_BF16)
endif()

file(GLOB templates CONFIGURE_DEPENDS src/kernels/*_tmpl.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS src/base/*.c src/kernels/*.c src/selftest/*.c)
list(REMOVE_ITEM kernel_sources ${templates})
add_library(gander_kernels STATIC ${kernel_sources})
target_include_directories(gander_kernels PUBLIC include PRIVATE src)
target_link_libraries(gander_kernels PUBLIC Threads::Threads m)
foreach(isa ${isas})
  add_library(kernels_${isa} OBJECT ${templates})
  target_include_directories(kernels_${isa} PRIVATE include src)
  target_compile_options(kernels_${isa} PRIVATE -DGANDER_TARGET=${isa} ${flags_${isa}})
  target_sources(gander_kernels PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endforeach()

# ---- The engine and the command ----

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS
     src/backend/*.c src/format/*.c src/text/*.c src/media/*.c src/models/*.c src/engine/*.c)
add_library(gander STATIC ${engine_sources})
target_include_directories(gander PRIVATE src)
target_link_libraries(gander PUBLIC gander_kernels PkgConfig::ENGINE)

file(GLOB cli_sources CONFIGURE_DEPENDS apps/cli/*.c)
add_executable(gander_cli ${cli_sources})
set_target_properties(gander_cli PROPERTIES OUTPUT_NAME gander)
target_link_libraries(gander_cli PRIVATE gander PkgConfig::CLI)

if(GANDER_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(GANDER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
