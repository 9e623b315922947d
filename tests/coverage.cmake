# Gives line counters to core/, net/ and transports/, for scripts/coverage, and to no test.
#
# gcov works most counts out from a few counters, so an update that two threads race for can make a
# line that never ran look as if it had. Atomic counters prevent that, but would cost the kernels,
# which run within the engine's turn, far more than their arithmetic does.
foreach(folder core net transports)
    get_directory_property(targets DIRECTORY "${PROJECT_SOURCE_DIR}/${folder}" BUILDSYSTEM_TARGETS)
    foreach(target ${targets})
        get_target_property(type ${target} TYPE)
        if(type STREQUAL "INTERFACE_LIBRARY")
            continue()
        endif()
        set(update atomic)
        if(target MATCHES "^roundel_kernels_")
            set(update single)
        endif()
        target_compile_options(${target} PRIVATE
                               "$<$<COMPILE_LANGUAGE:C>:-Og;--coverage;-fprofile-update=${update}>")
    endforeach()
endforeach()
