// Takes the place of every header of CUDA and CUTLASS.
#pragma once

#include "headers/ampere.h"
#include "headers/libraries.h"
#include "headers/ptx.h"
