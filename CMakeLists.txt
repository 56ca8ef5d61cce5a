cmake_minimum_required(VERSION 3.18)
project(backtalk C)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "backtalk runs on Linux only.")
endif()

option(BACKTALK_WERROR "Treat C warnings as errors" OFF)
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra $<$<BOOL:${BACKTALK_WERROR}>:-Werror>)
include_directories(native native/preload)

add_library(backtalk-map SHARED native/map.c)
add_library(backtalk-client SHARED native/client/exchange.c native/client/batch.c native/map.c)

file(GLOB preload_sources CONFIGURE_DEPENDS native/preload/*/*.c)
add_library(backtalk-preload SHARED ${preload_sources})
target_link_libraries(backtalk-preload PRIVATE ${CMAKE_DL_LIBS} pthread)
# A static unwinder: every further library in the server makes each fork slower.
target_link_options(backtalk-preload PRIVATE -static-libgcc -Wl,-z,now -Wl,-Bsymbolic-functions)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_link_options(backtalk-preload PRIVATE
    -Wl,--version-script=${CMAKE_SOURCE_DIR}/native/preload/hooks/x86-64.map)
endif()

file(GLOB ids_sources CONFIGURE_DEPENDS native/ids/*.c)
add_library(backtalk-ids SHARED ${ids_sources} native/preload/hooks/hooks.c)
target_link_libraries(backtalk-ids PRIVATE ${CMAKE_DL_LIBS})
target_link_options(backtalk-ids PRIVATE -Wl,-z,now -Wl,-Bsymbolic-functions)

# Hooks may run before relocation, and arm64 finds the stack's guard value through one.
foreach(library backtalk-preload backtalk-ids)
  target_compile_options(${library} PRIVATE -fno-stack-protector)
endforeach()

add_library(backtalk-runtime STATIC native/runtime.c)
add_library(backtalk-go STATIC native/runtime_go.c)
add_library(backtalk-go-start STATIC native/runtime_go_start.c)
target_compile_options(backtalk-go PRIVATE -fno-stack-protector -ffreestanding)

add_executable(notes-server native/demo/notes-server.c)
if(CMAKE_C_COMPILER_ID MATCHES "Clang")
  target_compile_options(notes-server PRIVATE -fsanitize-coverage=trace-pc-guard)
else()
  target_compile_options(notes-server PRIVATE -fsanitize-coverage=trace-pc)
endif()
target_compile_options(notes-server PRIVATE -O0 -g -UNDEBUG -fstack-protector-strong
  -ffile-prefix-map=${CMAKE_SOURCE_DIR}/native/demo/= -ffile-prefix-map=${CMAKE_BINARY_DIR}=.)
target_link_libraries(notes-server PRIVATE backtalk-runtime)

install(TARGETS backtalk-map backtalk-client backtalk-preload backtalk-ids backtalk-runtime
  backtalk-go backtalk-go-start notes-server DESTINATION backtalk/_bin)
install(FILES native/runtime.go native/demo/notes-server.c DESTINATION backtalk/_bin)
install(DIRECTORY native/demo/seeds/ DESTINATION backtalk/_bin/notes-seeds)
