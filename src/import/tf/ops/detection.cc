#include <array>
#include <limits>

#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

// (boxes, scores, how many, overlap threshold, score threshold, softness), of which earlier versions take fewer.
Values suppress(const Node& node, Builder& b) {
  const Value scores = node.input(1);
  const Values defaults{b.scalar(DType::float32, node.attr("iou_threshold", 0.5F)),
                        b.scalar(DType::float32, std::numeric_limits<float>::lowest()), b.scalar(DType::float32, 0)};
  const int given = checked_axis(std::ssize(node.inputs()), 7);
  if (given < 3) fail(ErrorKind::model, "it has {} inputs, and needs more", given);
  const bool pads = node.attr("pad_to_max_output_size", false);
  const Shape kept{pads ? product(node.sizes(2)) : node.fresh_size()};
  Values results =
      node.host("suppress_boxes", joined(node.inputs(), part(defaults, given - 3)),
                {{DType::int32, kept}, {scores.dtype(), kept}, {DType::int32, {}}}, {{"pads", host::attribute(pads)}});
  if (node.op() == "NonMaxSuppressionV5") return results;
  return node.op() == "NonMaxSuppressionV4" ? Values{results[0], results[2]} : Values{results[0]};
}

// (boxes, scores, how many of each class, how many in all, overlap threshold, score threshold)
Values suppress_by_class(const Node& node, Builder& b) {
  const Value scores = node.input(1);
  if (node.input(0).rank() != 4 || scores.rank() != 3)
    fail(ErrorKind::model, "the boxes {} do not fit the scores {}", node.input(0).type(), scores.type());
  Dim total = product(node.sizes(3));
  if (node.attr("pad_per_class", false)) total = min(total, product(node.sizes(2)) * scores.dim(2));
  b.assume_at_most(0, total);
  const Type each{DType::float32, {scores.dim(0), total}};
  Values results =
      node.host("suppress_by_class",
                {node.input(0), scores, b.size(DType::int64, total), node.input(2), node.input(4), node.input(5),
                 b.like(scores, 0)},
                {{DType::float32, {scores.dim(0), total, 4}}, each, each, {DType::int32, {scores.dim(0)}}});
  if (node.attr("clip_boxes", true))
    results[0] = b.max(b.min(results[0], b.like(results[0], 1)), b.like(results[0], 0));
  return results;
}

constexpr auto rules = std::to_array<Rule>({
    {"CombinedNonMaxSuppression", suppress_by_class, "nmsed_boxes nmsed_scores nmsed_classes valid_detections "},
    {"NonMaxSuppression", suppress},
    {"NonMaxSuppressionV2", suppress},
    {"NonMaxSuppressionV3", suppress},
    {"NonMaxSuppressionV4", suppress, "selected_indices valid_outputs "},
    {"NonMaxSuppressionV5", suppress, "selected_indices selected_scores valid_outputs "},
});

}  // namespace

std::span<const Rule> detection_rules() { return rules; }

}  // namespace stoker::tf
