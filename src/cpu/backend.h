#pragma once

#include <memory>

#include "plan/backend.h"
#include "stoker/options.h"

namespace stoker::cpu {

std::unique_ptr<Backend> open_backend(int threads, Precision precision = Precision::fp32);

}  // namespace stoker::cpu
