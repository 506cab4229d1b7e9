// Add, Select and the other plain operations on sparse matrices. They need no code beside the
// choice of a backend, so each is declared once, with its contract, beside its kernel.
#pragma once

#include "kernels/sparse/build.h"
#include "kernels/sparse/kernels.h"
#include "kernels/sparse/reduce.h"
#include "kernels/sparse/sddmm.h"
#include "kernels/sparse/take.h"
