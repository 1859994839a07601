#pragma once

#include <string>
#include <vector>

#include "cuda/codegen/generate.h"

namespace stoker::cuda {

struct ProductSize {
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t element_bytes;
};

/// How a block divides its share of a product. See device/product.cuh.
struct Tiling {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int warps_down;
  int warps_across;
  int warps_deep;
  int64_t stages;
  int64_t shared_bytes;
  int resident_blocks = 0;  ///< Set where warpgroups multiply: see device/warpgroup_product.cuh.

  int threads() const { return 32 * warps_down * warps_across * warps_deep; }
  std::string to_string() const;
};

/// The few tilings worth timing. Warpgroups need aligned operands, and an epilogue of at least four lanes.
std::vector<Tiling> tilings_for(const ProductSize& size, const Target& target, bool suits_warpgroups);

}  // namespace stoker::cuda
