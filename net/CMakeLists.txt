file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(roundel_net OBJECT ${sources})
target_include_directories(roundel_net PUBLIC .)
target_link_libraries(roundel_net PUBLIC roundel_support PkgConfig::ROUNDEL_CRYPTO)
