#pragma once

#include "formats/tflite/model.h"
#include "import/tf/model.h"

/// A .tflite file is put in the form of a TensorFlow graph, whose importer then does the pruning, the control flow and
/// the state. Each builtin is a node that brings its own lowering.
namespace stoker::tflite {

/// Is shown each array that a subgraph takes or computes, as it is stored, with the builder of the graph or region that
/// it is in. Ops that it adds stay if they have an effect. A loop's body may be lowered several times, of which one is
/// kept.
using Observer = std::function<void(int subgraph, TensorId, Value, Builder&)>;

/// A subgraph that callers may run, within the translated graph.
struct EntryPoint {
  std::vector<std::string> tensors;  ///< The graph's name for each; empty if nothing gives it a value.
  std::string end;                   ///< The node that follows all of its effects.
};

struct Translation {
  /// If the file has no signature, this has "serving_default": the first subgraph, by its tensors' names.
  std::shared_ptr<const Model> file;
  tf::Model model;
  std::map<int, EntryPoint> entry_points;  ///< By subgraph.
};

Translation translate(Model file, std::vector<CustomOp> custom_ops = {}, const Observer& observe = {});

/// An entry of a translation, which must outlive it. Pass the callable to `tf::import_graph`.
struct Selection {
  tf::Callable callable;
  EntrySummary summary;
};

Selection select_entry(const Translation& translation, const Entry& entry);

}  // namespace stoker::tflite
