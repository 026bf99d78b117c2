cmake_minimum_required(VERSION 3.18)
project(loopcast_examples LANGUAGES C)

find_package(loopcast 0.1 REQUIRED)
add_executable(explain_matmul explain_matmul.c)
target_link_libraries(explain_matmul PRIVATE loopcast::loopcast)
add_executable(search_matmul search_matmul.c)
target_link_libraries(search_matmul PRIVATE loopcast::loopcast)
