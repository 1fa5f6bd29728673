target_sources(trimtab_objects PRIVATE runtime/backend.c runtime/copy.c runtime/threads.c)

trimtab_depend_on(pthread m)
if(TRIMTAB_OPENMP)
  find_package(OpenMP COMPONENTS C)
  if(OpenMP_C_FOUND)
    target_link_libraries(trimtab_objects PRIVATE OpenMP::OpenMP_C)
    trimtab_depend_on(${OpenMP_C_LIBRARIES})
  else()
    message(STATUS "trimtab: no OpenMP: calls without a parallel-for run on one thread")
  endif()
endif()

# Builds the engine and the families over simd/<name>.h, once for each compute type. Further
# arguments are compiler flags.
function(add_code_path name)
  foreach(type float32 float64 int64)
    set(variant ${name}_${type})
    string(REGEX MATCH "[0-9]+" bits ${type})
    string(COMPARE EQUAL ${type} int64 is_whole)
    set(families binary extreme sum)
    set(rnn)
    if(NOT is_whole)
      set(rnn backend dots elements grid multiply product scan)
      list(PREPEND families norm_forward norm_backward norm_double_backward pointwise l2 variance
        modulation)
    endif()
    list(TRANSFORM families REPLACE ".+" "families/\\0.c")
    list(TRANSFORM rnn REPLACE ".+" "rnn/\\0.c")
    add_library(trimtab_${variant} OBJECT runtime/engine.c ${families} ${rnn})
    target_include_directories(trimtab_${variant} PRIVATE ../../include ..)
    target_compile_definitions(trimtab_${variant} PRIVATE
      TT_SIMD_HEADER="cpu/simd/${name}.h" TT_REAL_BITS=${bits} IS_WHOLE=${is_whole}
      TT_VARIANT=${variant})
    # -O2 in every build type: less leaves each form unresolved, and more only copies loops. But
    # gcc must unroll the formulas' loops over their sums, or it keeps those in memory.
    target_compile_options(trimtab_${variant} PRIVATE
      -O2 -ffp-contract=fast -fno-math-errno -fno-tree-vectorize
      $<$<C_COMPILER_ID:GNU>:-fpeel-loops> ${ARGN})
    target_sources(trimtab_objects INTERFACE $<TARGET_OBJECTS:trimtab_${variant}>)
  endforeach()
endfunction()

# Best first.
set(known portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  list(PREPEND known avx512 avx2)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  list(PREPEND known neon)
endif()
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)

set(TRIMTAB_CPU_PATHS "" CACHE STRING "The instruction sets to build for; by default, all")
foreach(name ${TRIMTAB_CPU_PATHS})
  if(NOT name IN_LIST known)
    message(FATAL_ERROR "TRIMTAB_CPU_PATHS: ${name} is not one of ${known}")
  endif()
endforeach()
set(built "")
foreach(name ${known})
  if(NOT TRIMTAB_CPU_PATHS OR name IN_LIST TRIMTAB_CPU_PATHS)
    add_code_path(${name} ${${name}_flags})
    list(APPEND built ${name})
  endif()
endforeach()
set(TRIMTAB_BUILT_PATHS ${built} PARENT_SCOPE)
list(TRANSFORM built REPLACE ".+" "X(\\0)")
list(JOIN built " " built)
file(CONFIGURE OUTPUT paths.h CONTENT "#define PATHS(X) ${built}\n")
target_include_directories(trimtab_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
