add_library(roundel_support OBJECT aliases.c array.c cores.c descriptor.c fault.c file.c
                                   first_exit.c parse.c process_stat.c spelling.c text.c uncached.c
                                   utf8.c wire.c)
target_include_directories(roundel_support PUBLIC .)
target_link_libraries(roundel_support PUBLIC roundel_headers Threads::Threads)

add_library(roundel_module_support STATIC $<TARGET_OBJECTS:roundel_support> cuda_driver.c worker.c)
target_include_directories(roundel_module_support PUBLIC .)
target_link_libraries(roundel_module_support PUBLIC roundel_headers Threads::Threads m ${CMAKE_DL_LIBS})
