#pragma once

#include "cpu/dense_kernel.h"

namespace stoker::cpu {

/// Multiplies narrow factors on Intel's matrix unit, with the panels of the AVX-512 kernel. Null unless the processor
/// has one and the system lets this process use it.
Multiply amx_multiply(Factors factors);

}  // namespace stoker::cpu
