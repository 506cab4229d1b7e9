# sparsed_library(NAME SOURCES file... [PUBLIC target...] [PRIVATE target...] [OBJECT])
# Declares the library sparsed::NAME. Headers are included by their path from the project's root.
function(sparsed_library name)
  cmake_parse_arguments(ARG "OBJECT" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  if(ARG_OBJECT)
    add_library(sparsed_${name} OBJECT ${ARG_SOURCES})
  else()
    add_library(sparsed_${name} STATIC ${ARG_SOURCES})
  endif()
  add_library(sparsed::${name} ALIAS sparsed_${name})
  target_include_directories(sparsed_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(sparsed_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# sparsed_test(NAME SOURCES file... LIBRARIES target...)
# Declares the GoogleTest program NAME_test and registers each of its tests with CTest.
function(sparsed_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  # Test bodies are mostly macro expansions, which take long to optimise and gain nothing from it.
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  target_link_libraries(${name}_test PRIVATE ${ARG_LIBRARIES} sparsed::test_support)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endfunction()
