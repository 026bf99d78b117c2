cmake_minimum_required(VERSION 3.18)
project(loopcast VERSION 0.1.0 LANGUAGES C)

option(LOOPCAST_TVM "Build the TVM binding (needs apache-tvm-ffi)" OFF)
option(LOOPCAST_TESTS "Build the C tests" ON)
option(LOOPCAST_WERROR "Treat warnings as errors" OFF)
option(LOOPCAST_PLAIN "Never use the AVX2 kernels, as on other CPUs" OFF)
option(LOOPCAST_FUZZ "Build the fuzzers with libFuzzer (needs clang)" OFF)
set(LOOPCAST_SANITIZE "" CACHE STRING "Sanitizers, as in address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(GNUInstallDirs)
find_package(Threads REQUIRED)

add_compile_definitions(_POSIX_C_SOURCE=200809L)
# Contraction would make the graph's encoding depend on whether the compiler found an FMA.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -ffp-contract=off -fno-math-errno)
if(LOOPCAST_WERROR)
  add_compile_options(-Werror)
endif()
if(LOOPCAST_SANITIZE)
  add_compile_options(-g -O1 -fsanitize=${LOOPCAST_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${LOOPCAST_SANITIZE})
endif()
if(LOOPCAST_PLAIN)
  add_compile_definitions(LC_PLAIN_KERNELS)
endif()
if(LOOPCAST_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

file(GLOB core_sources CONFIGURE_DEPENDS
     src/base/*.c src/nest/*.c src/schedule/*.c src/features/*.c src/features/*/*.c
     src/model/*.c src/train/*.c src/tensorize/*.c src/search/*.c src/explain/*.c
     src/algorithms/*.c src/calibrate/*.c src/check/*.c src/cuda/*.c src/ptx/*.c src/pieces/*.c src/export/*.c)
add_library(loopcast STATIC ${core_sources})
target_include_directories(loopcast
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> 
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(loopcast PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
# The plain kernel's inner loop is so short that its speed otherwise depends on where it lands.
set_source_files_properties(src/model/kernels.c PROPERTIES COMPILE_OPTIONS -falign-loops=64)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/model/kernels_avx2.c src/ptx/hot_avx2.c
                              PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
endif()
include(cmake/pieces.cmake)
include(cmake/runner.cmake)
include(cmake/runtime.cmake)
include(cmake/install.cmake)

if(LOOPCAST_TVM)
  find_package(Python COMPONENTS Interpreter REQUIRED)
  find_package(tvm_ffi CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS src/tvm/*.c)
  add_library(loopcast_tvm SHARED ${binding_sources})
  target_include_directories(loopcast_tvm PRIVATE src)
  target_link_libraries(loopcast_tvm PRIVATE loopcast tvm_ffi::shared)
  install(TARGETS loopcast_tvm LIBRARY DESTINATION loopcast COMPONENT python)
  install(DIRECTORY ${runner_copy} ${pieces_copy} ${runtime_copy}
          DESTINATION loopcast COMPONENT python)
endif()

if(LOOPCAST_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
