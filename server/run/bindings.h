// What a program's externals and regions stand for in one run.
#pragma once

#include <optional>
#include <vector>

#include "server/objects/incoming.h"
#include "server/plan/program.h"

namespace sparsed {

using Inputs = google::protobuf::Map<std::string, v1::Operand>;

inline bool IsKept(const v1::Output& output) { return output.keep() || !output.name().empty(); }
inline bool IsReturned(const v1::Output& output) {
  return output.encoding() != v1::ENCODING_UNSPECIFIED;
}

// An object, or data that has yet to be copied to the device.
struct Binding {
  std::shared_ptr<ObjectStorage> storage;
  // Empty while the batch waits in the queue, so that the object can make room for those that run.
  ObjectStorage::Use use;
  std::optional<Incoming> data;

  const Value& object() const { return use.value(); }
};

// Keeps every object and region. Points into the steps and the inputs.
struct Bindings {
  // One of each for each of Program::externals.
  std::vector<Binding> externals;
  std::vector<ValueType> types;
  // One for each of Program::deliveries; empty for one without a region.
  std::vector<RegionBytes> destinations;
  // Whether an output will overwrite an operand's bytes, so that all must be read first.
  bool overwrites_operand = false;

  // Keeps every object on the device, if all are there. Never waits.
  bool TryUse();
  // Brings them there if need be. After a failure, none is in use.
  absl::Status Fetch(const Program& program, Stream& stream);
  void Release();

  struct ObjectBytes {
    int64_t all = 0;
    int64_t absent = 0;  // From the device.
  };
  ObjectBytes CountBytes() const;
};

// Resolves all names at one instant. With `examples`, inputs may come without their elements.
absl::StatusOr<Bindings> Bind(const Program& program, const Inputs& inputs, bool examples,
                              Store& store);

}  // namespace sparsed
