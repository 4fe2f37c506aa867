/* Farside's extensions to OpenSHMEM. The standard asks for this header even while it is empty. */
#ifndef FARSIDE_SHMEMX_H
#define FARSIDE_SHMEMX_H

#include "shmem.h"

#endif
