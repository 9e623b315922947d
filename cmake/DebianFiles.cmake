# CPack runs this on the staged files, to add what Debian's policy asks of a package.
set(copyright [[
Roundel is copyright The Roundel developers, and is under the Apache License, Version 2.0.
On Debian, the text of that licence is in /usr/share/common-licenses/Apache-2.0.
]])
set(copyright_of_cuda [[

If they were built with NVTX, these modules contain code from its headers, which is copyright NVIDIA
Corporation. NVTX is under the Apache License, Version 2.0, with LLVM Exceptions.
]])

set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS ${CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS})
foreach(component ${CPACK_COMPONENTS_ALL})
    set(prefix "${CPACK_TEMPORARY_DIRECTORY}/${component}${CPACK_PACKAGING_INSTALL_PREFIX}")
    string(REGEX REPLACE "-main$" "" package roundel-${component})

    set(file "${CPACK_TOPLEVEL_DIRECTORY}/${package}/copyright")
    file(WRITE "${file}" "${copyright}${copyright_of_${component}}")
    file(COPY "${file}" DESTINATION "${prefix}/share/doc/${package}" NO_SOURCE_PERMISSIONS)

    file(GLOB pages "${prefix}/share/man/man?/*.[1-9]")
    if(pages)
        execute_process(COMMAND gzip -9 --no-name ${pages} COMMAND_ERROR_IS_FATAL ANY)
    endif()
endforeach()
