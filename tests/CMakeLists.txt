add_executable(probe probe.c)
target_include_directories(probe PRIVATE ../src)
target_link_libraries(probe PRIVATE gander)
