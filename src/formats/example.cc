#include "formats/example.h"

#include <algorithm>

#include "base/fail.h"
#include "example.pb.h"

namespace stoker::tf {
namespace {

template <class T, class List>
Tensor vector_of(DType dtype, const List& list) {
  Tensor vector(dtype, {list.value_size()});
  std::ranges::copy(list.value(), vector.values<T>().begin());
  return vector;
}

}  // namespace

Example parse_example(const std::string& serialized) {
  proto::Example message;
  if (!message.ParseFromString(serialized))
    fail(ErrorKind::input, "a string of {} bytes is no tf.train.Example", serialized.size());
  Example example;
  for (const auto& entry : message.features().feature()) {
    const proto::Feature& feature = entry.value();
    switch (feature.kind_case()) {
      case proto::Feature::kBytesList:
        example[entry.key()] = vector_of<std::string>(DType::string, feature.bytes_list());
        break;
      case proto::Feature::kFloatList:
        example[entry.key()] = vector_of<float>(DType::float32, feature.float_list());
        break;
      case proto::Feature::kInt64List:
        example[entry.key()] = vector_of<std::int64_t>(DType::int64, feature.int64_list());
        break;
      default: example.erase(entry.key());
    }
  }
  return example;
}

}  // namespace stoker::tf
