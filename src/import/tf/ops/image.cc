#include <array>

#include "import/tf/rules.h"
#include "ir/match.h"

namespace stoker::tf {
namespace {

Value image_of(const Node& node) {
  if (node.input(0).rank() != 4) fail(ErrorKind::model, "it needs images of rank 4, not {}", node.input(0).type());
  return node.input(0);
}

// Moves blocks between the channels and the two spatial axes.
template <bool to_space>
Value move_blocks(const Node& node, Builder& b) {
  const Axes layout = node.channels_first() ? Axes{0, 2, 3, 1} : axis_range(0, 4);
  const Value x = b.transpose(image_of(node), layout);
  const int64_t block = node.attr<int64_t>("block_size");
  const Dim& batch = x.dim(0);
  const Dim height = to_space ? x.dim(1) : floor_div(x.dim(1), block);
  const Dim width = to_space ? x.dim(2) : floor_div(x.dim(2), block);
  const Dim depth = to_space ? floor_div(x.dim(3), Dim(block) * block) : x.dim(3);
  const Shape split =
      to_space ? Shape{batch, height, width, block, block, depth} : Shape{batch, height, block, width, block, depth};
  const Shape merged = to_space ? Shape{batch, height * block, width * block, depth}
                                : Shape{batch, height, width, depth * block * block};
  return b.transpose(b.reshape(b.transpose(b.reshape(x, split), {0, 1, 3, 2, 4, 5}), merged), inverse(layout));
}

// Both ops take (x, the block's shape, two amounts for each of its axes). Their first versions have a square block.
struct Blocks {
  Shape shape;
  int rank;
  Padding margins;
  Axes to_batch;  // from [batch, extent, block, extent, block, ..., rest...] to [block..., batch, extent..., rest...]
};

Blocks blocks_of(const Node& node) {
  const int image_rank = node.input(0).rank();
  const bool is_square = !node.op().ends_with("ND");
  const Shape shape = is_square ? Shape(2, node.attr<int64_t>("block_size")) : node.sizes(1);
  const Shape amounts = node.sizes(is_square ? 1 : 2);
  Blocks blocks{shape, static_cast<int>(shape.size()), {Shape(image_rank, 0), Shape(image_rank, 0)}};
  if (blocks.rank >= image_rank || amounts.size() != 2 * shape.size()) fail(ErrorKind::model, "its block does not fit");
  Axes extents{0};
  for (std::size_t i = 0; i < shape.size(); ++i) {
    blocks.margins.low[i + 1] = amounts[2 * i];
    blocks.margins.high[i + 1] = amounts[2 * i + 1];
    extents.push_back(static_cast<int>(2 * i + 1));
    blocks.to_batch.push_back(extents.back() + 1);
  }
  blocks.to_batch = joined(joined(blocks.to_batch, extents), axis_range(2 * blocks.rank + 1, image_rank + blocks.rank));
  return blocks;
}

Value space_to_batch(const Node& node, Builder& b) {
  const Blocks blocks = blocks_of(node);
  const Value x = b.pad(node.input(0), blocks.margins, b.like(node.input(0), 0));
  Shape split{x.dim(0)};
  for (int i = 0; i < blocks.rank; ++i)
    split = joined(split, {floor_div(x.dim(i + 1), blocks.shape[i]), blocks.shape[i]});
  const Value moved = b.transpose(b.reshape(x, joined(split, part(x.shape(), blocks.rank + 1))), blocks.to_batch);
  return b.reshape(moved, joined(Shape{x.dim(0) * product(blocks.shape)}, part(moved.shape(), blocks.rank + 1)));
}

Value before_reshapes(Value x) {
  while (x.producer() != nullptr && keeps_order(*x.producer())) x = x.producer()->input(0);
  return x;
}

// A plain convolution between SpaceToBatch and BatchToSpace is how TensorFlow writes a dilated one. It may have a bias,
// and axes of 1 added around it. Empty if the node ends anything else.
Value as_dilated_convolution(const Node& node, const Blocks& blocks, Builder& b) {
  const Value x = node.input(0);
  const Op* add = x.producer(OpKind::add);
  const Op* spread = add != nullptr ? add->input(1).producer(OpKind::broadcast) : nullptr;
  const bool has_bias = spread != nullptr && spread->get<Axes>() == Axes{x.rank() - 1};
  const Op* conv = before_reshapes(has_bias ? add->input(0) : x).producer(OpKind::conv);
  const Op* moved = conv != nullptr ? before_reshapes(conv->input(0)).producer(OpKind::transpose) : nullptr;
  if (moved == nullptr || moved->get<Axes>() != blocks.to_batch || x.rank() != blocks.rank + 2 ||
      !is_static(blocks.shape))
    return {};
  const Shape& phases = moved->result().shape();
  const int added = conv->input(0).rank() - x.rank();
  const Shape ones(std::max(added, 0), 1);
  const Shape seen =
      joined(joined(Shape{product(part(phases, 0, blocks.rank + 1))}, ones), part(phases, blocks.rank + 1));
  const auto& [strides, dilations, padding] = conv->get<Window>();
  const bool is_plain = product(to_shape(joined(strides, dilations))) == 1 &&
                        joined(padding.low, padding.high) == Shape(2 * strides.size(), 0);
  if (!is_plain || part(phases, 0, blocks.rank) != blocks.shape || conv->input(0).shape() != seen ||
      conv->result().shape() != joined(joined(Shape{x.dim(0)}, ones), part(x.shape(), 1)))
    return {};

  Shape shape = joined(Shape{phases[blocks.rank]}, part(phases, blocks.rank + 1));
  for (int i = 0; i < blocks.rank; ++i) shape[i + 1] *= blocks.shape[i];
  const Value padded = before_reshapes(moved->input(0));
  const Op* pad = padded.producer(OpKind::pad);
  const bool is_margin = pad != nullptr && padded.shape() == shape && scalar_of(pad->input(1)) == 0;
  const Shape none(x.rank(), 0);
  const Padding margins = is_margin ? pad->get<Padding>() : Padding{none, none};
  Window window{Extents(blocks.rank, 1), evaluate(blocks.shape)};
  Padding inner{none, none};
  for (int axis = 1; axis <= blocks.rank; ++axis) {
    window.padding.low.push_back(margins.low[axis] - blocks.margins.low[axis]);
    window.padding.high.push_back(margins.high[axis] - blocks.margins.high[axis]);
    inner.low[axis] = margins.low[axis];
    inner.high[axis] = margins.high[axis];
  }
  const bool fits = std::ranges::all_of(joined(window.padding.low, window.padding.high), &Dim::is_known_nonnegative);
  if (!fits || inner.low != margins.low || inner.high != margins.high) return {};
  const Value filter = b.reshape(conv->input(1), part(conv->input(1).shape(), added));
  return b.conv(is_margin ? pad->input(0) : b.reshape(padded, shape), filter, window,
                has_bias ? spread->input(0) : Value());
}

Value batch_to_space(const Node& node, Builder& b) {
  const Blocks blocks = blocks_of(node);
  if (const Value dilated = as_dilated_convolution(node, blocks, b)) return dilated;
  const Value x = node.input(0);
  Shape shape = x.shape();
  shape[0] = floor_div(shape[0], product(blocks.shape));
  const Value moved = b.transpose(b.reshape(x, joined(blocks.shape, shape)), inverse(blocks.to_batch));
  for (int i = 0; i < blocks.rank; ++i) shape[i + 1] *= blocks.shape[i];
  Shape cropped = shape;
  for (int axis = 0; axis < x.rank(); ++axis) cropped[axis] += -blocks.margins.low[axis] - blocks.margins.high[axis];
  return b.slice(b.reshape(moved, shape), blocks.margins.low, cropped);
}

constexpr auto rules = std::to_array<Rule>({
    {"BatchToSpace", batch_to_space},
    {"BatchToSpaceND", batch_to_space},
    {"DepthToSpace", move_blocks<true>},
    {"SpaceToBatch", space_to_batch},
    {"SpaceToBatchND", space_to_batch},
    {"SpaceToDepth", move_blocks<false>},
});

}  // namespace

std::span<const Rule> image_rules() { return rules; }

}  // namespace stoker::tf
