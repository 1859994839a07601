#pragma once

#include <functional>
#include <span>
#include <vector>

#include "stoker/graph/graph.h"

namespace stoker {

/// One array op's result, computed plainly. `sizes` gives the named sizes that its type and attributes mention.
Tensor evaluate(const Op& op, std::span<const Tensor> inputs, const Bindings& sizes = {});

/// Where the regions of loops and branches run, and how tensors get there. This one evaluates them on the host.
class Executor {
 public:
  virtual ~Executor() = default;
  /// A region's results, wherever they were computed. `sizes` has those of the arguments.
  virtual std::vector<Tensor> run(const Graph& region, std::span<const Tensor> arguments, const Bindings& sizes) const;
  /// The tensor where the region reads that argument of its own.
  virtual Tensor placed(const Graph& /*region*/, std::size_t /*argument*/, const Tensor& x) const { return x; }
  virtual Tensor on_host(const Tensor& x) const { return x; }
  virtual Tensor allocate_beside(const Tensor& x, Extents shape) const { return {x.dtype(), std::move(shape)}; }
  virtual void copy(const Tensor& from, Tensor to) const;
};

/// A graph's results from its arguments, op by op. This is the reference for every rewrite and every back end.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs, const Bindings& sizes);

/// The same, but the sizes that depend on data are added to `sizes`, and regions go to `executor`.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs, Bindings& sizes,
                             const Executor& executor);

}  // namespace stoker
