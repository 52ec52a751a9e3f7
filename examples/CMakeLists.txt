# Builds the examples against an installed Gander.
cmake_minimum_required(VERSION 3.20)
project(examples LANGUAGES C)
find_package(gander REQUIRED)

foreach(kind "" _static)
  add_executable(kernels${kind} kernels.c)
  target_link_libraries(kernels${kind} PRIVATE gander::kernels${kind})
  add_executable(ask${kind} ask.c)
  target_link_libraries(ask${kind} PRIVATE gander::engine${kind})
endforeach()
