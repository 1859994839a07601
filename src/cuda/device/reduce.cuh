// Reductions across the threads of a block.
#pragma once

#include "scalar.cuh"

template <class T>
DEVICE T shuffle(T x, int lane_mask) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(shuffle_word(x, lane_mask));
  } else {
    auto words = bit_cast<Words<sizeof(T)>>(x);
    EACH(i, sizeof(T) / 4) words.word[i] = shuffle_word(words.word[i], lane_mask);
    return bit_cast<T>(words);
  }
}

// Combines each of `values` over a team of `members` threads that lie `spacing` apart. Every thread of the block must
// call it; those that are `interested` get the result.
template <int threads, int members, int spacing, int count, class T, class Combine>
DEVICE void reduce_team(T* values, bool interested, Combine combine) {
  constexpr int span = members * spacing;
  UNROLL for (int distance = spacing; distance < span && distance < 32; distance *= 2) {
    EACH(i, count) values[i] = combine(values[i], shuffle(values[i], distance));
  }
  if constexpr (members > 1 && span > 32) {
    constexpr int step = spacing > 32 ? spacing : 32;
    T* partial = reinterpret_cast<T*>(shared_memory());
    sync_block();
    EACH(i, count) partial[i * threads + thread_id()] = values[i];
    sync_block();
    if (!interested) return;
    const T* own = partial + thread_id() / span * span + thread_id() % step;
    EACH(i, count) {
      values[i] = own[i * threads];
      EACH(other, span / step - 1) values[i] = combine(values[i], own[i * threads + (other + 1) * step]);
    }
  }
}
