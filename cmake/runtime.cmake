# The runtime of exports. Each is compiled from its source, by its own target's compiler, and Python
# finds that beside the TVM binding. It has names of TVM's, so it stays out of the C library.
file(GLOB runtime_sources CONFIGURE_DEPENDS src/runtime/*.c)
add_library(loopcast_runtime STATIC ${runtime_sources} src/runtime/programs/values_file.c)
target_include_directories(loopcast_runtime PUBLIC src)
target_link_libraries(loopcast_runtime PUBLIC Threads::Threads)
add_library(runtime_programs OBJECT src/runtime/programs/run_library.c
                                    src/runtime/programs/check_export.c src/runtime/cuda/launcher.c)
target_link_libraries(runtime_programs PRIVATE loopcast_runtime)

file(GLOB runtime_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src
     src/runtime/*.[ch] src/runtime/*/* src/pieces/pieces.h)
set(runtime_copy ${PROJECT_BINARY_DIR}/runtime_source)
file(REMOVE_RECURSE ${runtime_copy})
foreach(name ${runtime_files})
  configure_file(src/${name} ${runtime_copy}/${name} COPYONLY)
endforeach()
