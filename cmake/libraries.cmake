# Makes three libraries from one compile. The directories of src/ fill trimtab_objects.

add_library(trimtab_objects OBJECT)
target_include_directories(trimtab_objects PRIVATE include src)

add_library(trimtab_dependencies INTERFACE)
target_link_libraries(trimtab_objects PRIVATE trimtab_dependencies)

# Links libraries, and records them for the installed packages to pass on to a static link.
# Each is a system library's name, a file, or a CUDA:: target.
function(trimtab_depend_on)
  target_link_libraries(trimtab_dependencies INTERFACE ${ARGN})
  set_property(GLOBAL APPEND PROPERTY TRIMTAB_DEPENDENCIES ${ARGN})
endfunction()

# The objects as they are, for what is built in this project. Tests call internal functions.
add_library(trimtab_internal STATIC)
target_link_libraries(trimtab_internal PRIVATE trimtab_objects)

set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
add_library(trimtab_shared SHARED)
target_link_libraries(trimtab_shared PRIVATE trimtab_objects)
target_link_options(trimtab_shared PRIVATE LINKER:--version-script=${exports})
set_target_properties(trimtab_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

# An archive has no visibility, so the objects become one, whose internal symbols can be local.
# - objcopy makes C++'s "unique" symbols local only once they are weak.
# - Section groups go, or a linker could drop one in favour of a program's own of the same name.
set(merged ${CMAKE_CURRENT_BINARY_DIR}/trimtab.o)
add_custom_command(OUTPUT ${merged}
  COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:trimtab_internal> -o ${merged}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --weaken-symbol=_Z*N2tt* ${merged}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=trimtab_* --remove-section=.group
          ${merged}
  DEPENDS trimtab_internal VERBATIM)
add_library(trimtab_static STATIC ${merged})
target_link_libraries(trimtab_static PRIVATE $<BUILD_INTERFACE:trimtab_dependencies>)

foreach(kind internal shared static)
  target_include_directories(trimtab_${kind} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()
foreach(kind shared static)
  set_target_properties(trimtab_${kind} PROPERTIES
    OUTPUT_NAME trimtab EXPORT_NAME ${kind} LINKER_LANGUAGE C)
  add_library(trimtab::${kind} ALIAS trimtab_${kind})
endforeach()
if(BUILD_SHARED_LIBS)
  add_library(trimtab::trimtab ALIAS trimtab_shared)
else()
  add_library(trimtab::trimtab ALIAS trimtab_static)
endif()
