# The kernel templates take most of a build's time, so builds for testing spend less on the
# instruction sets that this CPU will not run.

include(CheckCSourceRuns)
set(feature_avxvnni avxvnni)
set(feature_avx512 avx512vnni)
set(feature_avx512bf16 avx512bf16)
# Together they halve the time to compile.
set(hurried -O1 -DGANDER_ROLLED)

function(cpu_lacks result isa)
  set(${result} FALSE PARENT_SCOPE)
  if(feature_${isa})
    set(CMAKE_REQUIRED_QUIET ON)
    check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"${feature_${isa}}\"); }"
                        runs_${isa})
    if(NOT runs_${isa})
      set(${result} TRUE PARENT_SCOPE)
    endif()
  endif()
endfunction()

# With sanitizers, those that this CPU lacks. Fuzzers need only the scalar ones.
function(leave_out_if_unrun sources isa)
  if(NOT GANDER_SANITIZE OR isa STREQUAL scalar)
    return()
  endif()
  if(NOT GANDER_FUZZ)
    cpu_lacks(lacked ${isa})
  endif()
  if(GANDER_FUZZ OR lacked)
    set(${sources} tests/unrun.c PARENT_SCOPE)
  endif()
endfunction()

# A quick build still compiles every kernel, but optimises fully only AVX2 and the best set that
# runs natively.
function(hurry_if_unrun target isa)
  if(NOT GANDER_QUICK)
    return()
  endif()
  if(NOT CMAKE_CROSSCOMPILING)
    cpu_lacks(lacked ${isa})
  endif()
  if(isa MATCHES "^(avxvnni|avx512)$")
    cpu_lacks(lacks_better avx512bf16)
    if(NOT lacks_better)
      set(lacked TRUE)
    endif()
  endif()
  if(CMAKE_CROSSCOMPILING OR lacked OR isa STREQUAL scalar)
    target_compile_options(${target} PRIVATE ${hurried})
  endif()
endfunction()
