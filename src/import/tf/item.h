#pragma once

#include "import/tf/node.h"

namespace stoker::tf {

/// A shape of which some sizes are not known.
using PartialDims = std::vector<std::optional<Dim>>;

/// How a tensor list or a TensorArray is held in one value.
struct ListForm {
  enum class Layout : std::uint8_t {
    blank,   ///< As `packed`, before anything is written.
    dense,   ///< [length, element...]
    packed,  ///< Elements may differ in shape, so each is a string that only host ops can read: [length].
  };
  Layout layout;
  DType dtype;
  std::optional<PartialDims> element;  ///< Empty for an unknown rank.
  bool grows = false;                  ///< A write beyond its end lengthens it.
  bool operator==(const ListForm&) const = default;
};

/// What flows along an edge of TensorFlow's graph: a tensor, or a list of them.
struct Item {
  Value value;
  std::optional<ListForm> list;
};
using Items = std::vector<Item>;

Item blank_list(DType dtype, const Dim& length, std::optional<PartialDims> element, bool grows, Builder& b);
Item dense_list(Value rows, bool grows);
/// The same list in another layout, which must not be an earlier one. A dense one needs every size of `element`.
Item relaid(const Item& item, const ListForm& form, const Node& node, Builder& b);

/// What several items have in common: the values of a loop's variable, or the results of the branches.
struct Form {
  /// Sizes for which `is_lasting` is false are left unknown.
  Form(const Item& item, const std::function<bool(const Dim&)>& is_lasting);
  /// Widens it to hold `other` too. Fails if no one type can.
  void include(const Form& other);
  /// With a fresh name for each unknown size.
  Type type(const Node& node) const;
  bool operator==(const Form&) const = default;

  DType dtype;
  PartialDims dims;
  std::optional<ListForm> list;
};

/// The sizes on which both agree.
PartialDims common_dims(PartialDims a, const PartialDims& b);
/// Gives each unknown size a fresh name.
Shape named_dims(const PartialDims& dims, const Node& node);

}  // namespace stoker::tf
