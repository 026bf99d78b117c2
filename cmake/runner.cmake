# The runner of bundles. Every bundle gets its source, which Python finds beside the TVM binding.
file(GLOB runner_own CONFIGURE_DEPENDS src/bundle/*.c)
add_executable(bundle_runner ${runner_own})
target_include_directories(bundle_runner PRIVATE src)
target_link_libraries(bundle_runner PRIVATE loopcast)
set_target_properties(bundle_runner PROPERTIES ENABLE_EXPORTS ON)

file(GLOB runner_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src
     src/bundle/* src/base/arena.* src/base/error.* src/base/narrow.* src/base/numbers.h
     src/base/race.* src/base/random.* src/base/text.* src/calibrate/* src/check/values.*
     src/cuda/compiler.* src/cuda/driver.* src/cuda/plan.h src/cuda/timer.*
     src/features/device.c src/features/gpu_table.c src/features/local_*.c)
set(runner_copy ${PROJECT_BINARY_DIR}/runner_source)
file(REMOVE_RECURSE ${runner_copy})
foreach(name ${runner_files})
  configure_file(src/${name} ${runner_copy}/${name} COPYONLY)
endforeach()
foreach(name device.h status.h)
  configure_file(include/loopcast/${name} ${runner_copy}/loopcast/${name} COPYONLY)
endforeach()
