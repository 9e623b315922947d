cmake_minimum_required(VERSION 3.21)
project(RoundelPluginExample LANGUAGES C)

find_package(Roundel REQUIRED)

add_library(lists SHARED lists.c)
target_link_libraries(lists PRIVATE Roundel::roundel)

add_executable(use_lists main.c)
target_link_libraries(use_lists PRIVATE lists)
