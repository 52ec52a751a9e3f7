# The GPU's kernels, as fat binaries inside the kernel library. Without nvcc there are none.

file(GLOB gpu_kernel_sources CONFIGURE_DEPENDS src/gpu/kernels/*.c)
if(GANDER_CUDA)
  find_program(GANDER_NVCC nvcc PATHS /usr/local/cuda/bin)
endif()
if(NOT GANDER_CUDA OR NOT GANDER_NVCC)
  target_sources(kernels_common PRIVATE src/gpu/cuda/absent.c)
  return()
endif()

cmake_path(GET GANDER_NVCC PARENT_PATH tools)
set(CUDAToolkit_ROOT ${tools}/..)
find_package(CUDAToolkit 12.4 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
  message(WARNING "GPUs need CUDA 12.4 or later with cuBLAS, so this build is for the CPU alone")
  target_sources(kernels_common PRIVATE src/gpu/cuda/absent.c)
  return()
endif()

# The newest also goes in as PTX, which a driver compiles for later cards.
foreach(architecture ${GANDER_CUDA_ARCHITECTURES})
  list(APPEND nvcc_flags -gencode=arch=compute_${architecture},code=sm_${architecture})
  set(newest ${architecture})
endforeach()
list(APPEND nvcc_flags -gencode=arch=compute_${newest},code=compute_${newest} --fmad=false
     $<$<BOOL:${GANDER_WERROR}>:--Werror=all-warnings> -Xfatbin=-compress-all
     --diag-suppress=177) # of headers' functions that a file does not use
if(GANDER_QUICK AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
  list(APPEND nvcc_flags --Ofast-compile=max)
endif()

set(folder ${PROJECT_BINARY_DIR}/cuda)
file(MAKE_DIRECTORY ${folder})
foreach(source ${gpu_kernel_sources})
  cmake_path(GET source STEM name)
  set(image ${folder}/${name}.fatbin)
  add_custom_command(OUTPUT ${image} DEPENDS ${source} DEPFILE ${image}.d COMMAND_EXPAND_LISTS
                     COMMAND ${GANDER_NVCC} -x cu --fatbin ${nvcc_flags} -I${PROJECT_SOURCE_DIR}/include
                             -I${PROJECT_SOURCE_DIR}/src -MD -MF ${image}.d -o ${image} ${source})
  list(APPEND images ${image})
  string(APPEND embedded "IMAGE(${name}, \"${image}\")\n")
  string(APPEND listed "image_${name}, ")
endforeach()
configure_file(cmake/images.c.in ${folder}/images.c @ONLY)
set_source_files_properties(${folder}/images.c PROPERTIES OBJECT_DEPENDS "${images}")

add_library(kernels_cuda OBJECT src/gpu/cuda/blas.c src/gpu/cuda/connect.c src/gpu/cuda/driver.c
            ${folder}/images.c ${images})
# The compiler's cache cannot see what the assembler includes.
set_target_properties(kernels_cuda PROPERTIES C_COMPILER_LAUNCHER "")
target_include_directories(kernels_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(kernels_cuda PRIVATE CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
list(APPEND kernel_objects $<TARGET_OBJECTS:kernels_cuda>)
