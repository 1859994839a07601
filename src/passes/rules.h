#pragma once

#include "stoker/graph/rewrite.h"

/// The families of rules, one to a file, and the passes that are not local rules.
namespace stoker {

Rules folding_rules();
Rules algebra_rules();
Rules movement_rules();
Rules transpose_rules();
Rules product_rules();
/// Tensor cores would round an outer product's factors, such as the positions and frequencies of a rotary embedding.
Rules outer_product_rules();
Rules dense_rules();
Rules affine_rules();
/// Moves average pools past pointwise layers, which must have their scales folded in already.
Rules averaging_rules();
/// For a runtime that makes a pass over memory for each op. Ours scale for free, and want numbers near 1 in float16.
Rules input_scale_rules();
Rules recognition_rules();
Rules attention_rules();
/// Pads channels to a multiple of `multiple` where that costs no extra pass over memory.
Rules alignment_rules(int multiple);

/// Runs `rules` to a fixed point, together with those that keep a graph in its canonical form.
void simplify(Graph& graph, const Rules& rules);
/// Optimizes what is in loops and branches, and takes out of each loop what need not be in it.
void optimize_regions(Graph& graph, const std::function<void(Graph&)>& optimize_one);
/// Computes every side of a branch that has only a few elementwise ops, and selects.
void flatten_branches(Graph& graph);
/// Replaces integer arithmetic on sizes by its symbolic result.
void fold_sizes(Graph& graph);
/// Merges ops that compute the same thing. Returns whether there were any.
bool merge_common(Graph& graph);
/// Merges `dense` ops of one input, such as a transformer's query, key and value, into one wider product.
void merge_siblings(Graph& graph);

}  // namespace stoker
