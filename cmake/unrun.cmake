# Kernels take long to build with sanitizers, so such a build leaves out those that no test would
# run: all but the scalar ones under a fuzzer, and else those that this CPU lacks.

include(CheckCSourceRuns)
set(feature_avxvnni avxvnni)
set(feature_avx512 avx512vnni)
set(feature_avx512bf16 avx512bf16)

function(leave_out_if_unrun sources isa)
  if(NOT GANDER_SANITIZE OR isa STREQUAL scalar)
    return()
  endif()
  if(NOT GANDER_FUZZ AND feature_${isa})
    set(CMAKE_REQUIRED_QUIET ON)
    check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"${feature_${isa}}\"); }"
                        runs_${isa})
  endif()
  if(GANDER_FUZZ OR (feature_${isa} AND NOT runs_${isa}))
    set(${sources} tests/unrun.c PARENT_SCOPE)
  endif()
endfunction()
