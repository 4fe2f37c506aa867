# find_package(Farside) defines the targets Farside::shmem, Farside::shmem_static and
# Farside::mpi, and the variable Farside_OSHRUN.
get_filename_component(_farside "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(Farside_OSHRUN "${_farside}/bin/oshrun")

if(NOT TARGET Farside::shmem)
  add_library(Farside::shmem SHARED IMPORTED)
  set_target_properties(Farside::shmem PROPERTIES
    IMPORTED_LOCATION "${_farside}/lib/libshmem.so"
    IMPORTED_SONAME libshmem.so
    INTERFACE_INCLUDE_DIRECTORIES "${_farside}/include")

  add_library(Farside::shmem_static STATIC IMPORTED)
  set_target_properties(Farside::shmem_static PROPERTIES
    IMPORTED_LOCATION "${_farside}/lib/libshmem.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_farside}/include"
    INTERFACE_LINK_LIBRARIES "-pthread;m;dl")

  add_library(Farside::mpi SHARED IMPORTED)
  set_target_properties(Farside::mpi PROPERTIES
    IMPORTED_LOCATION "${_farside}/lib/libmpi.so.12"
    IMPORTED_SONAME libmpi.so.12
    INTERFACE_INCLUDE_DIRECTORIES "${_farside}/include")
endif()
unset(_farside)
