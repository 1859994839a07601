#pragma once

#include "cuda/codegen/generate.h"

/// One generator for each kind of kernel.
namespace stoker::cuda {

std::vector<Generated> generate_loops(const Kernel& kernel, const Request& request);
/// Products, and convolutions other than depthwise.
std::vector<Generated> generate_product(const Kernel& kernel, const Request& request);
std::vector<Generated> generate_depthwise(const Kernel& kernel, const Request& request);
std::vector<Generated> generate_attention(const Kernel& kernel, const Request& request);
std::vector<Generated> generate_recurrent(const Kernel& kernel, const Request& request);

}  // namespace stoker::cuda
