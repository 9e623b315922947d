if(NOT ROUNDEL_SANITIZE MATCHES "fuzzer")
    # Compiled all the same, so that they keep up with the library and clang-tidy has their flags.
    add_library(fuzz_sources OBJECT fuzz.c handshake.c options.c records.c subject.c wire.c)
    target_link_libraries(fuzz_sources PRIVATE roundel_internals)
    return()
endif()

# Only the parts that parse, since the whole library takes several times as long to instrument.
set(core ${PROJECT_SOURCE_DIR}/core)
file(GLOB parsers CONFIGURE_DEPENDS ${core}/model/*.c ${core}/negotiation/*.c ${core}/options/*.c
                                    ${core}/watchdog/*.c ${core}/control/*.c)
list(FILTER parsers EXCLUDE REGEX "control/io\\.c$")
add_library(fuzz_parsers STATIC fuzz.c ${parsers} ${core}/api/validate.c ${core}/api/structs.c
                                ${core}/kernels/kernels.c)
target_include_directories(fuzz_parsers PUBLIC ${core})
target_link_libraries(fuzz_parsers PUBLIC roundel_net roundel_support m)

foreach(name handshake options records wire)
    add_executable(fuzz_${name} ${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_parsers)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_wire PRIVATE subject.c)
