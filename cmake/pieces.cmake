# The source that a library with ranges of sizes is linked with, by its own target's compiler.
# Python finds it beside the TVM binding.
file(GLOB pieces_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/pieces/*)
set(pieces_copy ${PROJECT_BINARY_DIR}/pieces_source)
file(REMOVE_RECURSE ${pieces_copy})
foreach(name ${pieces_files})
  configure_file(src/${name} ${pieces_copy}/${name} COPYONLY)
endforeach()
