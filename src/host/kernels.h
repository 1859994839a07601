#pragma once

#include <span>
#include <string_view>

#include "base/convert.h"
#include "stoker/graph/op.h"

/// Ops that are no array arithmetic, or whose results' sizes depend on data. They run on the host, one at a time.
namespace stoker::host {

using Inputs = std::span<const Tensor>;
using Tensors = std::vector<Tensor>;

/// A call's attributes, which are all tensors so that any of them can be saved.
class Settings {
 public:
  explicit Settings(const std::map<std::string, Tensor>& values) : values_(&values) {}

  const Tensor& tensor(const std::string& key) const;
  int64_t integer(const std::string& key) const { return integers(key).at(0); }
  Extents integers(const std::string& key) const { return to_integers(tensor(key)); }
  double real(const std::string& key) const { return to_doubles(tensor(key)).at(0); }
  bool flag(const std::string& key) const { return integer(key) != 0; }
  const std::string& string(const std::string& key) const;

 private:
  const std::map<std::string, Tensor>* values_;
};

/// `prepare` does what is the same for every call, such as compiling a pattern. The kernel that it returns is called
/// from many threads, and reports bad values with an Error of kind `input`.
struct Kernel {
  std::string_view name;
  HostKernel (*prepare)(const Settings&);
  /// False if two calls with equal inputs may differ, or if the call matters though nothing reads its results.
  bool is_pure = true;
};

/// One table for each file of kernels.
std::span<const Kernel> order_kernels();
std::span<const Kernel> random_kernels();
std::span<const Kernel> scatter_kernels();
std::span<const Kernel> audio_kernels();
std::span<const Kernel> bits_kernels();
std::span<const Kernel> special_kernels();
std::span<const Kernel> matrix_kernels();
std::span<const Kernel> detection_kernels();
std::span<const Kernel> fourier_kernels();
std::span<const Kernel> picture_kernels();
std::span<const Kernel> control_kernels();
std::span<const Kernel> record_kernels();
std::span<const Kernel> ragged_kernels();
std::span<const Kernel> selection_kernels();
std::span<const Kernel> sparse_kernels();
std::span<const Kernel> string_conversion_kernels();
std::span<const Kernel> string_kernels();
std::span<const Kernel> table_kernels();
std::span<const Kernel> unicode_kernels();
std::span<const Kernel> list_kernels();

/// Fails if there is no kernel of that name.
HostCall make_call(std::string name, std::map<std::string, Tensor> attributes = {});

/// Attributes, from plain values.
Tensor attribute(int64_t value);
Tensor attribute(double value);
Tensor attribute(bool value);
Tensor attribute(const Extents& values);
Tensor attribute(const std::string& value);
Tensor attribute(const std::vector<std::string>& values);

}  // namespace stoker::host
