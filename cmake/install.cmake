# Installs the libraries, the header, a CMake package and a pkg-config file. None names its prefix.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# cuBLAS and LLVM's OpenMP often lie where the loader does not look.
set_target_properties(trimtab_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/trimtab)
foreach(kind shared static)
  install(TARGETS trimtab_${kind} EXPORT trimtab-${kind}
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT trimtab-${kind} NAMESPACE trimtab:: DESTINATION ${package_directory})
endforeach()
install(FILES include/trimtab.h TYPE INCLUDE)

# What a static link needs, sorted by how the CMake package finds it, and as flags for pkg-config.
foreach(list cuda_targets library_names library_directories system_libraries link_flags)
  set(${list} "")
endforeach()
get_property(dependencies GLOBAL PROPERTY TRIMTAB_DEPENDENCIES)
foreach(dependency ${dependencies})
  if(dependency MATCHES "^CUDA::(.+)")
    set(name ${CMAKE_MATCH_1})
    cmake_path(GET CUDA_${name}_LIBRARY PARENT_PATH directory)
    list(APPEND cuda_targets ${dependency})
    list(APPEND link_flags -L${directory} -l${name})
  elseif(dependency MATCHES "^(.+)/lib([^/]+)\\.(a|so)[.0-9]*$")
    set(directory ${CMAKE_MATCH_1})
    set(name ${CMAKE_MATCH_2})
    # A user's compiler has such directories of its own, but only clang's hold LLVM's OpenMP.
    if(name STREQUAL "omp" OR NOT directory IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
      list(APPEND library_directories ${directory})
      list(APPEND link_flags -L${directory})
    endif()
    list(APPEND library_names ${name})
    list(APPEND link_flags -l${name})
  else()
    list(APPEND system_libraries ${dependency})
  endif()
endforeach()
list(REMOVE_ITEM library_names ${system_libraries})
list(TRANSFORM system_libraries PREPEND -l OUTPUT_VARIABLE system_flags)
list(REMOVE_DUPLICATES link_flags)
list(JOIN link_flags " " link_flags)
list(JOIN system_flags " " system_flags)

configure_file(cmake/trimtab-config.cmake.in package/trimtab-config.cmake @ONLY)
write_basic_package_version_file(package/trimtab-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/trimtab-config.cmake
              ${PROJECT_BINARY_DIR}/package/trimtab-config-version.cmake
  DESTINATION ${package_directory})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
cmake_path(APPEND pc_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND pc_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
configure_file(cmake/trimtab.pc.in package/trimtab.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/trimtab.pc
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
