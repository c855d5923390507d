# The cuship package. docs/cmake.md describes its functions.
#
#   cuship::cuship       the program; set CUSHIP_EXECUTABLE to choose it
#   cuship::jit          the shared JIT runtime, where it is installed
#   cuship::jit_static   the static one

if(CMAKE_VERSION VERSION_LESS 3.21)
  set(cuship_FOUND FALSE)
  set(cuship_NOT_FOUND_MESSAGE "cuship needs CMake 3.21 or newer.")
  return()
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.21...3.31)

get_filename_component(_cuship_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
find_program(CUSHIP_EXECUTABLE cuship PATHS "${_cuship_prefix}/bin" NO_DEFAULT_PATH)
find_program(CUSHIP_EXECUTABLE cuship)
if(NOT CUSHIP_EXECUTABLE)
  set(cuship_FOUND FALSE)
  set(cuship_NOT_FOUND_MESSAGE "The cuship program was not found. Put it on the PATH, or set CUSHIP_EXECUTABLE.")
else()
  if(NOT TARGET cuship::cuship)
    add_executable(cuship::cuship IMPORTED GLOBAL)
    set_target_properties(cuship::cuship PROPERTIES IMPORTED_LOCATION "${CUSHIP_EXECUTABLE}")
  endif()
  include("${CMAKE_CURRENT_LIST_DIR}/cuship-targets.cmake")
  include("${CMAKE_CURRENT_LIST_DIR}/cuship-architectures.cmake")
  include("${CMAKE_CURRENT_LIST_DIR}/cuship-overrides.cmake")
  include("${CMAKE_CURRENT_LIST_DIR}/cuship-build.cmake")
  include("${CMAKE_CURRENT_LIST_DIR}/cuship-prune.cmake")
  include("${CMAKE_CURRENT_LIST_DIR}/cuship-jit.cmake")
  _cuship_import_jit("${_cuship_prefix}")
endif()
unset(_cuship_prefix)
cmake_policy(POP)
