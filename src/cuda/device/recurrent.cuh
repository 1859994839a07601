// A recurrent layer as one kernel. Its blocks all run at once, so a block's share of the weights stays in its shared
// memory from the first step to the last. They meet after each stage of each step, unless the product's operand is all
// that they need of each other. That they post, into memory that starts blank, and each warp waits for just its share.
#pragma once

#include "tiles.cuh"

constexpr int recurrent_threads = 256;
constexpr int recurrent_warps = recurrent_threads / 32;
constexpr int recurrent_rows = 16;

// No number is posted with all its bits set.
template <class Element>
DEVICE bool has_blank(const unsigned (&words)[4]) {
  unsigned found = 0;
  EACH(i, 4) found |= sizeof(Element) == 4 ? words[i] == ~0U : (~words[i] - 0x00010001) & words[i] & 0x80008000;
  return found != 0;
}

template <class Element>
DEVICE void post(Element* target, float x) {
  Element posted;
  assign(posted, x == x ? x : bit_cast<float>(0x7FC00000));
  if constexpr (sizeof(Element) == 4) {
    store_shared_by_grid(reinterpret_cast<unsigned*>(target), bit_cast<unsigned>(posted));
  } else {
    store_shared_by_grid(&target->bits, posted.bits);
  }
}

// A stage's product, for 16 rows and a few units with all their gates. Each warp takes a share of the depth.
template <class Stage>
struct GateTile {
  using Element = typename Stage::Element;
  static constexpr int columns = (Stage::gates * Stage::tile_units + 15) / 16 * 16;
  static constexpr int share = Stage::tile_depth / recurrent_warps;
  using Weights = Tile<Element, columns, Stage::tile_depth>;
  using States = Tile<Element, recurrent_rows, Stage::tile_depth>;
  using Layers = Staging<recurrent_rows, columns, recurrent_warps>;

  static DEVICE Element* weights() { return reinterpret_cast<Element*>(shared_memory() + Stage::weights_at); }
  static DEVICE Element* states() { return reinterpret_cast<Element*>(shared_memory()); }
  static DEVICE float* layers() { return reinterpret_cast<float*>(states() + States::size); }

  template <class Problem>
  static DEVICE void load_weights(const Problem& problem, int first_unit, int first_k) {
    constexpr bool aligned = Stage::depth % Weights::chunk == 0;
    Weights::template fill<recurrent_threads, aligned, false>(
        weights(), problem.weights(Stage()), [&](int, int column, int k) {
          const int gate = column / Stage::tile_units;
          const int unit = first_unit + column % Stage::tile_units;
          return Address<int64>{int64(gate * Stage::units + unit) * Stage::depth + first_k + k,
                                gate < Stage::gates && unit < Stage::units && first_k + k < Stage::depth};
        });
    commit_copies();
  }

  template <class Problem, class Index>
  static DEVICE void load_states(const Problem& problem, Index first_row, int first_k) {
    constexpr int per_row = Stage::tile_depth / 4;
    constexpr int turns = recurrent_rows * per_row / recurrent_threads;
    float values[turns][4];
    EACH(turn, turns) {
      const int at = thread_id() + turn * recurrent_threads;
      const Index row = first_row + at / per_row;
      const int k = first_k + at % per_row * 4;
      const float* source = problem.state(Stage(), row) + k;
      if constexpr (Stage::aligned) {
        load(values[turn], source, row < problem.rows() && k < Stage::depth);
      } else {
        EACH(i, 4) values[turn][i] = row < problem.rows() && k + i < Stage::depth ? source[i] : 0;
      }
    }
    EACH(turn, turns) {
      const int at = thread_id() + turn * recurrent_threads;
      store(states() + at / per_row * States::pitch + at % per_row * 4, values[turn]);
    }
  }

  // The warp's share of the depth, as the step before posts it.
  template <class Problem, class Index>
  static DEVICE void collect_states(const Problem& problem, Index step, Index first_row) {
    constexpr int per_row = share / States::chunk;
    constexpr int turns = recurrent_rows * per_row / 32;
    const auto row_of = [](int turn) -> int { return (thread_id() % 32 + 32 * turn) / per_row; };
    const auto k_of = [](int turn) -> int {
      return thread_id() / 32 * share + (thread_id() % 32 + 32 * turn) % per_row * States::chunk;
    };
    unsigned words[turns][4];
    EACH(turn, turns)
    EACH(i, 4) words[turn][i] = first_row + row_of(turn) < problem.rows() && k_of(turn) < Stage::depth ? ~0U : 0;
    for (bool waiting = true; waiting;) {
      EACH(turn, turns) {
        if (has_blank<Element>(words[turn]))
          load_shared_by_grid(words[turn], problem.posted(step - 1, first_row + row_of(turn)) + k_of(turn));
      }
      waiting = false;
      EACH(turn, turns) waiting |= has_blank<Element>(words[turn]);
    }
    EACH(turn, turns) * reinterpret_cast<Words<16>*>(states() + row_of(turn) * States::pitch + k_of(turn)) =
        bit_cast<Words<16>>(words[turn]);
  }

  // `loaded` is the first unit of the weights that the block holds.
  template <class Problem, class Index>
  static DEVICE void run(const Problem& problem, Index step, Index first_row, int first_unit, int& loaded) {
    const int warp = thread_id() / 32;
    const int row = thread_id() / Stage::tile_units;
    const int unit = thread_id() % Stage::tile_units;
    const bool has_cell = row < recurrent_rows && first_row + row < problem.rows() && first_unit + unit < Stage::units;
    typename Stage::Fetched fetched;
    if (has_cell) problem.fetch(fetched, first_row + row, first_unit + unit);

    Sums<recurrent_rows, columns> sums;
    for (int k = 0; k < Stage::depth; k += Stage::tile_depth) {
      if (k > 0) sync_block();
      if (loaded != first_unit || !Stage::resident) load_weights(problem, first_unit, k);
      if (!Problem::posts || step == 0) {
        load_states(problem, first_row, k);
      } else if constexpr (Problem::posts) {
        collect_states(problem, step, first_row);
      }
      await_copies<0>();
      Problem::posts&& step > 0 && loaded == first_unit ? sync_warp() : sync_block();
      sums.template add_product<Stage::tensor_cores, share, States::pitch, Weights::pitch, false>(
          states() + warp * share, weights() + warp * share);
    }
    loaded = first_unit;
    sums.template write<Layers::pitch>(layers() + warp * Layers::size);
    sync_block();
    if (has_cell) {
      float gates[Stage::gates] = {};
      EACH(layer, recurrent_warps) EACH(gate, Stage::gates) {
        gates[gate] += layers()[layer * Layers::size + row * Layers::pitch + gate * Stage::tile_units + unit];
      }
      problem.finish(fetched, gates);
      if constexpr (Problem::posts)
        post(problem.posted(step, first_row + row) + first_unit + unit, problem.next_operand(fetched));
    }
    if (Problem::posts) sync_block();
  }
};

template <class Stage, class Problem>
DEVICE void run_stage(const Problem& problem, typename Problem::Index step, int& loaded, unsigned& meetings) {
  using Index = typename Problem::Index;
  if constexpr (Stage::gates == 0) {
    for (Index at = block_id() * recurrent_threads + thread_id(); at < problem.rows() * Stage::units;
         at += block_count() * recurrent_threads) {
      typename Stage::Fetched fetched;
      problem.fetch(fetched, at / Stage::units, at % Stage::units);
    }
  } else {
    constexpr int across = (Stage::units + Stage::tile_units - 1) / Stage::tile_units;
    for (Index tile = block_id(); tile / across * recurrent_rows < problem.rows(); tile += block_count()) {
      GateTile<Stage>::run(problem, step, tile / across * recurrent_rows, tile % across * Stage::tile_units, loaded);
    }
  }
  if constexpr (!Problem::posts) sync_grid(problem.arrivals(), ++meetings);
}

template <class... Stages, class Problem>
DEVICE void recurrent(Problem problem) {
  await_inputs();
  int loaded[sizeof...(Stages)];
  for (int& first_unit : loaded) first_unit = -1;
  unsigned meetings = 0;
  for (typename Problem::Index step = 0; step < problem.steps(); ++step) {
    problem.move_windows(step);
    (run_stage<Stages>(problem, step, loaded[Stages::number], meetings), ...);
  }
}
