# Sets ROUNDEL_VERSION from the public header, the one place that states it.
file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../include/roundel/roundel.h" version_lines
     REGEX "^#define ROUNDEL_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM version_lines REPLACE ".* " "")
list(JOIN version_lines "." ROUNDEL_VERSION)
