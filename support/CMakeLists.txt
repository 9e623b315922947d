add_library(roundel_support OBJECT array.c endpoint.c fault.c parse.c text.c)
target_include_directories(roundel_support PUBLIC .)
target_link_libraries(roundel_support PUBLIC roundel_headers)
