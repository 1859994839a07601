#include <array>
#include <cmath>

#include "import/tflite/rules.h"

namespace stoker::tflite {
namespace {

// (boxes, scores, how many, overlap threshold, score threshold, softness). Unlike TensorFlow, the builtins drop a box
// whose overlap just reaches the threshold, and do so in the soft form too.
Values suppress(const Node& node, Builder& b) {
  Values inputs{node.input(0), node.input(1), node.input(2), node.input(3), node.input(4)};
  const NodeAttributes padded{{"pad_to_max_output_size", true}};
  const Value threshold = inputs[3];
  inputs[3] = b.mul(threshold, b.like(threshold, std::nextafter(1.0F, 0.0F)));
  if (!node.has(5)) return node.as("NonMaxSuppressionV4", inputs, padded);
  inputs.push_back(node.input(5));
  const auto is_known_as = [&](std::size_t index, double value) {
    return node.known(index) && to_doubles(*node.known(index)) == std::vector{value};
  };
  if (is_known_as(5, 0) || is_known_as(3, 1)) return node.as("NonMaxSuppressionV5", inputs, padded);
  const tf::NodeDef def;
  const tf::Node plain = node.canvas().node(def, inputs);
  const Shape kept{product(plain.sizes(2))};
  return plain.host("suppress_boxes", joined(inputs, {threshold}),
                    {{DType::int32, kept}, {DType::float32, kept}, {DType::int32, {}}},
                    {{"pads", host::attribute(true)}});
}

// [anchors, 4] as two corners, from offsets to anchors that are a centre and a size.
Value decoded_boxes(const Node& node, Builder& b) {
  const Value anchors = node.input(2);
  const Value encoded = node.input(0);
  const Tensor scales = make_tensor(
      DType::float32, {4}, {node.real("y_scale"), node.real("x_scale"), node.real("h_scale"), node.real("w_scale")});
  if (anchors.rank() != 2) fail(ErrorKind::model, "{} are no anchors", anchors.type());
  const Value offsets =
      b.div(b.slice_axis(b.reshape(encoded, {anchors.dim(0), encoded.dim(-1)}), 1, 0, 4), b.constant(scales));
  const Value sizes = b.slice_axis(anchors, 1, 2, 2);
  const Value centres = b.add(b.mul(b.slice_axis(offsets, 1, 0, 2), sizes), b.slice_axis(anchors, 1, 0, 2));
  const Value halves = b.mul(b.mul(b.exp(b.slice_axis(offsets, 1, 2, 2)), sizes), b.like(sizes, 0.5));
  return b.concat({b.sub(centres, halves), b.add(centres, halves)}, 1);
}

// (how many, overlap threshold, score threshold), where a score may equal its threshold.
Values limits_of(const Node& node, Builder& b) {
  const float least = static_cast<float>(node.real("nms_score_threshold"));
  const float below = least == 0 ? -std::numeric_limits<float>::min() : std::nextafter(least, -INFINITY);
  return {b.size(DType::int32, node.integer("max_detections")),
          b.scalar(DType::float32, node.real("nms_iou_threshold")), b.scalar(DType::float32, below)};
}

// Both give the boxes [1, detections, 4], their classes and scores, and how many there are.
Values best_of_each_class(const Node& node, Value boxes, Value scores, Builder& b) {
  const int64_t each = node.op().options.contains("detections_per_class") ? node.integer("detections_per_class") : 100;
  const Values operands{b.reshape(boxes, {1, boxes.dim(0), 1, 4}), b.reshape(scores, joined(Shape{1}, scores.shape())),
                        b.size(DType::int32, each)};
  return pick(node.as("CombinedNonMaxSuppression", joined(operands, limits_of(node, b)), {{"clip_boxes", false}}),
              {0, 2, 1, 3});
}

// A box competes with its best score, and is then listed once for each of its best classes.
Values best_of_any_class(const Node& node, Value boxes, Value scores, Builder& b) {
  const Dim listed = node.integer("max_classes_per_detection");
  const Dim ranked = min(listed, scores.dim(1));
  const Values best = node.as("TopKV2", {scores, b.size(DType::int32, ranked)});
  const Values kept =
      node.as("NonMaxSuppressionV4", joined(Values{boxes, b.reduce(Reducer::max, scores, {1})}, limits_of(node, b)),
              {{"pad_to_max_output_size", true}});
  const auto rows_of = [&](Value x) {
    x = b.gather(x, kept[0], 0);
    x = b.select(b.less(b.iota(DType::int32, x.shape(), 0), kept[1]), x, b.like(x, 0));
    Shape unranked(x.rank(), 0);
    unranked[1] = listed - ranked;
    x = b.pad(x, {Shape(x.rank(), 0), unranked}, b.like(x, 0));
    return b.reshape(x, joined(Shape{1, x.dim(0) * listed}, part(x.shape(), 2)));
  };
  return {rows_of(b.broadcast(boxes, {boxes.dim(0), ranked, 4}, {0, 2})), rows_of(best[1]), rows_of(best[0]),
          b.reshape(kept[1], {1})};
}

// (offsets [1, anchors, 4 or more], scores [1, anchors, classes], anchors). A first class for the background is
// skipped.
Values detect(const Node& node, Builder& b) {
  const Value boxes = decoded_boxes(node, b);
  const Dim columns = node.stored(1).dim(-1);
  const Dim classes = node.integer("num_classes");
  const Value scores = b.slice_axis(b.reshape(node.input(1), {boxes.dim(0), columns}), 1, columns - classes, classes);
  if (node.integer("use_regular_nms") == 0) return best_of_any_class(node, boxes, scores, b);
  Values results = best_of_each_class(node, boxes, scores, b);
  for (Value& x : std::span(results).first(3)) {
    Shape unused(x.rank(), 0);
    unused[1] = x.dim(1) * (node.integer("max_classes_per_detection") - 1);
    x = b.pad(x, {Shape(x.rank(), 0), unused}, b.like(x, 0));
  }
  return results;
}

constexpr auto rules = std::to_array<Rule>({
    {"NON_MAX_SUPPRESSION_V4", suppress},
    {"NON_MAX_SUPPRESSION_V5", suppress},
    {"TFLite_Detection_PostProcess (custom)", detect},
});

}  // namespace

std::span<const Rule> detection_rules() { return rules; }

}  // namespace stoker::tflite
