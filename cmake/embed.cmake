# cmake -DNAME=... -DINPUT=... -DOUTPUT=... -P embed.cmake
# Writes C that defines NAME as a file's bytes and a terminator, and NAME_bytes. INPUT may be empty.

if(INPUT)
  file(READ ${INPUT} digits HEX)
endif()
string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${digits}")
file(WRITE ${OUTPUT} "#include <stddef.h>\nconst char ${NAME}[] = {${bytes} 0};\n"
                     "const size_t ${NAME}_bytes = sizeof ${NAME} - 1;\n")
