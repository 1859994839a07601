#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/rounding.h"
#include "base/text.h"
#include "cuda/codegen/generate.h"

namespace stoker::cuda {

/// One kernel's source as it is written: the members of a struct `Problem`, which is also the kernel's argument.
class Source {
 public:
  explicit Source(const Request& request) : request_(&request) {}

  const Request& request() const { return *request_; }
  DType dtype_of(BufferId buffer) const { return (*request_->buffers)[buffer].dtype; }
  /// The size to tune for. Nothing is tuned for an empty array.
  int64_t expected(const Dim& dim) const { return std::max<int64_t>(dim.evaluate(request_->sizes), 1); }

  /// These return C++ for the thing, and make it part of the argument.
  std::string buffer(BufferId id);
  std::string size(const Dim& dim);
  /// offset + strides . (prefix0, prefix1, ...)
  std::string affine(const Affine& place, std::string_view prefix);

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
    append(vtext(pattern.str, fmt::make_format_args(arguments...)));
  }
  /// Declares compile-time constants of the Problem.
  void constants(std::initializer_list<std::pair<std::string_view, int64_t>> values);
  /// Declares a member function that returns a size.
  void size_function(std::string_view name, const Dim& dim);
  /// Declares a member function that returns the start of an operand's buffer.
  void operand(std::string_view name, const View& view);
  /// Sets prefix<first>, prefix<first + 1>, ... to the position in `extents` that has the row-major number `linear`.
  void unravel(std::string_view linear, const Shape& extents, std::string_view prefix, int first = 0);
  /// Declares `Index name(batch, row, column)`, the offset of an element of a view [batch..., rows, columns].
  void offset_function(std::string_view name, const View& view);

  /// `call` is the statement that runs `problem`.
  Generated finish(std::string_view header, std::string_view call, Generated launch) &&;

 private:
  void append(const std::string& line);

  const Request* request_;
  std::vector<BufferId> buffers_;
  std::vector<std::string> sizes_;
  std::string members_;
  int depth_ = 1;
};

/// Declares the sizes, taps, strides and padding of a convolution over two axes.
void write_image(Source& source, const Convolution& convolution);

/// A float32 or other scalar as a C++ expression of its exact value.
std::string literal(const Tensor& scalar);

/// Whether every address that the view takes, with `axis` stepping by `count`, is a multiple of `count`.
bool is_aligned(const Affine& place, int axis, int64_t count);

}  // namespace stoker::cuda
