# A user's project, in one language only: LANGUAGE is C or CXX. It takes trimtab from CHECKOUT if
# that is set, and otherwise from an install.
cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES ${LANGUAGE})

if(CHECKOUT)
  include(FetchContent)
  FetchContent_Declare(trimtab SOURCE_DIR ${CHECKOUT})
  FetchContent_MakeAvailable(trimtab)
else()
  find_package(trimtab 0.1 REQUIRED)
  find_package(trimtab 0.1 REQUIRED COMPONENTS static) # as another of its directories might
endif()

set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
add_compile_options(-Wall -Wextra -Wpedantic)
set(C_program gru_stream.c) # c.sh copies it from examples/
set(CXX_program layer_norm.cpp)
foreach(kind trimtab shared static)
  add_executable(with_${kind} ${${LANGUAGE}_program})
  target_link_libraries(with_${kind} PRIVATE trimtab::${kind})
endforeach()
