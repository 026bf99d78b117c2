add_library(test_support STATIC programs.c sketches.c)
target_include_directories(test_support PUBLIC . ../../src)
target_link_libraries(test_support PUBLIC loopcast)

file(GLOB tests CONFIGURE_DEPENDS */test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
add_test(NAME test_training_threads COMMAND test_training threads)
add_test(NAME test_tuner_threads COMMAND test_tuner threads)
target_link_libraries(test_runtime PRIVATE loopcast_runtime)
set_tests_properties(test_search test_tuner_threads test_training_threads test_explain test_runtime
                     PROPERTIES LABELS threads)

# Each fuzz target is also a test, on seeded inputs.
add_library(fuzz_analysis OBJECT fuzz/analysis.c)
add_library(fuzz_seeded OBJECT fuzz/seeded.c)
target_link_libraries(fuzz_analysis PUBLIC test_support)
target_link_libraries(fuzz_seeded PUBLIC test_support)
file(GLOB targets CONFIGURE_DEPENDS fuzz/fuzz_*.c)
foreach(source ${targets})
  get_filename_component(fuzzer ${source} NAME_WE)
  string(REPLACE fuzz_ check_ name ${fuzzer})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzz_analysis fuzz_seeded)
  add_test(NAME ${name} COMMAND ${name})
  if(LOOPCAST_FUZZ)
    add_executable(${fuzzer} ${source})
    target_link_libraries(${fuzzer} PRIVATE fuzz_analysis -fsanitize=fuzzer)
  endif()
endforeach()

add_executable(explain_matmul ../../examples/c/explain_matmul.c)
target_link_libraries(explain_matmul PRIVATE loopcast)

add_executable(search_matmul ../../examples/c/search_matmul.c)
target_link_libraries(search_matmul PRIVATE loopcast)

# A stand-in for NVIDIA's driver, in a folder of its own for LD_LIBRARY_PATH.
add_library(stand_in_driver SHARED stand_in/driver.c ../../src/bundle/files.c ../../src/bundle/read.c)
target_include_directories(stand_in_driver PRIVATE ../../src)
target_link_libraries(stand_in_driver PRIVATE loopcast)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in)

# And one for CUDA's runtime, apart from it. TVM asks for symbols of the version libcudart.so.13.
add_library(stand_in_runtime SHARED stand_in/runtime.c)
target_link_libraries(stand_in_runtime PRIVATE stand_in_driver)
target_link_options(stand_in_runtime PRIVATE -Wl,--default-symver)
set_target_properties(stand_in_runtime PROPERTIES OUTPUT_NAME cudart SOVERSION 13
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in/runtime)
