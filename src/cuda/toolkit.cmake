# What the CUDA toolkit at hand can build, and for which cards.

# Gives compute capabilities as numbers such as 86, or none if there is no driver.
function(trimtab_local_cards result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE listed RESULT_VARIABLE failed ERROR_QUIET)
  set(cards "")
  if(NOT failed)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${listed}")
    string(REPLACE "." "" cards "${cards}")
  endif()
  set(${result} "${cards}" PARENT_SCOPE)
endfunction()

# Sets CMAKE_CUDA_ARCHITECTURES to those that were asked for, or else this machine's, less any that
# the kernels or the compiler cannot serve.
function(trimtab_choose_architectures nvcc)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner)
  string(REGEX MATCH "release ([0-9]+\\.[0-9]+)" _ "${banner}")
  set(version ${CMAKE_MATCH_1})
  if(version VERSION_LESS 12.1) # st.async
    message(FATAL_ERROR "trimtab needs CUDA 12.1 or later, and ${nvcc} is from ${version}. Name "
      "another in CUDACXX, or build for the CPU alone with TRIMTAB_WITH_CUDA=OFF.")
  endif()
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+" known "${known}")

  set(wanted "${CMAKE_CUDA_ARCHITECTURES}")
  if(NOT wanted)
    set(wanted "$ENV{CUDAARCHS}")
  endif()
  if(wanted MATCHES "^all")
    set(wanted ${known})
  elseif(NOT wanted OR wanted STREQUAL "native")
    trimtab_local_cards(cards)
    set(wanted "")
    foreach(card ${cards})
      if(card GREATER 90 AND NOT card IN_LIST known)
        list(APPEND wanted 90) # the driver compiles its PTX
      else()
        list(APPEND wanted ${card}-real)
      endif()
    endforeach()
  endif()

  set(chosen "")
  list(REMOVE_DUPLICATES wanted)
  foreach(architecture ${wanted})
    string(REGEX MATCH "^[0-9]+" number ${architecture})
    if(number LESS 80)
      message(NOTICE "trimtab: serves no card of architecture ${number}; it needs 80 or later")
    else()
      list(APPEND chosen ${architecture})
    endif()
  endforeach()
  if(NOT chosen) # every supported card: later ones compile the 9.0 PTX
    set(chosen 80-real 90)
  endif()
  message(NOTICE "trimtab: CUDA ${version}, serving architectures ${chosen}")
  set(CMAKE_CUDA_ARCHITECTURES "${chosen}" PARENT_SCOPE)
endfunction()
