# cmake -S examples/export -B build/classify -DEXPORT=$PWD/runs/net && cmake --build build/classify
cmake_minimum_required(VERSION 3.18)
project(classify LANGUAGES C)

set(EXPORT "" CACHE PATH "The folder that `loopcast export` wrote, with the name net")

find_package(Threads REQUIRED)
add_library(net STATIC IMPORTED)
set_target_properties(net PROPERTIES IMPORTED_LOCATION "${EXPORT}/libnet.a")
target_include_directories(net INTERFACE "${EXPORT}")
target_link_libraries(net INTERFACE m Threads::Threads)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE net)
