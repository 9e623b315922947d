set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS calls.c)
file(STRINGS calls.c calls REGEX "^CALL\\(")
list(TRANSFORM calls REPLACE "^CALL\\(([a-z0-9_]+),.*" "--redefine-sym=\\1=faulty_\\1")

set(faulty_library ${CMAKE_CURRENT_BINARY_DIR}/libfaulty.a)
add_custom_command(
    OUTPUT ${faulty_library}
    COMMAND ${CMAKE_OBJCOPY} ${calls} $<TARGET_FILE:roundel_internals> ${faulty_library}
    DEPENDS roundel_internals calls.c
    VERBATIM)

add_executable(faulty_scenario calls.c leaks.c sites.c ../scenarios/main.c
                               ../scenarios/all_collectives.c ${faulty_library})
target_link_libraries(faulty_scenario PRIVATE test_trials ${faulty_library} ${ROUNDEL_DEPENDENCIES})
if(NOT ROUNDEL_SANITIZE)
    target_link_options(faulty_scenario PRIVATE -fsanitize=leak)
endif()
