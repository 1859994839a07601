#pragma once

#include "stoker/graph/op.h"

namespace stoker::cpu {

/// One query's products with all keys. The bias and the mask may be null.
struct ScoreRow {
  float* scores;
  std::int64_t count;
  const float* bias;
  const bool* mask;
};

/// Turns the products into attention's weights, in place.
void weigh_scores(const ScoreRow& row, const Attention& form);

}  // namespace stoker::cpu
