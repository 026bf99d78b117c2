cmake_minimum_required(VERSION 3.18)
project(explain_matmul LANGUAGES C)

find_package(loopcast 0.1 REQUIRED)
add_executable(explain_matmul explain_matmul.c)
target_link_libraries(explain_matmul PRIVATE loopcast::loopcast)
