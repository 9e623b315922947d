# libroundel, shared and static, from the same objects.
set(ROUNDEL_OBJECTS ${ROUNDEL_CORE_OBJECTS} $<TARGET_OBJECTS:roundel_transports>
                    $<TARGET_OBJECTS:roundel_net> $<TARGET_OBJECTS:roundel_support>)
set(ROUNDEL_DEPENDENCIES PkgConfig::ROUNDEL_LIBUV PkgConfig::ROUNDEL_CRYPTO
                         PkgConfig::ROUNDEL_JANSSON Threads::Threads m ${CMAKE_DL_LIBS})

add_library(roundel SHARED ${ROUNDEL_OBJECTS})
set_target_properties(roundel PROPERTIES VERSION ${PROJECT_VERSION}
                                         SOVERSION ${PROJECT_VERSION_MAJOR})

# TensorFlow exports BoringSSL's functions to the whole process, under OpenSSL's names. They would
# take the place of a shared libcrypto's, even within that library. It has a handler for the end of
# each thread, so it must never be unloaded.
find_library(ROUNDEL_CRYPTO_ARCHIVE libcrypto.a PATHS "${ROUNDEL_CRYPTO_LIBDIR}" NO_DEFAULT_PATH)
if(ROUNDEL_STATIC_OPENSSL AND ROUNDEL_CRYPTO_ARCHIVE)
    target_link_libraries(roundel PRIVATE "${ROUNDEL_CRYPTO_ARCHIVE}")
    target_link_options(roundel PRIVATE LINKER:--exclude-libs,libcrypto.a,--as-needed,-z,nodelete)
endif()

# An archive ignores visibility, so its internal names would clash with a program's. Joining the
# objects first allows them to be made local.
add_custom_command(
    OUTPUT roundel.o
    COMMAND ${CMAKE_LINKER} -r -o roundel.o ${ROUNDEL_OBJECTS}
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden roundel.o
    DEPENDS ${ROUNDEL_OBJECTS} roundel
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(roundel_static STATIC roundel.o)
set_target_properties(roundel_static PROPERTIES OUTPUT_NAME roundel LINKER_LANGUAGE C
                      ARCHIVE_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")

foreach(library roundel roundel_static)
    add_library(Roundel::${library} ALIAS ${library})
    target_link_libraries(${library} PRIVATE ${ROUNDEL_DEPENDENCIES})
    target_include_directories(${library} INTERFACE
        "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
