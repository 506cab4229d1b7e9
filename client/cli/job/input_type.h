// What is known of a job's inputs before the server has seen its steps.
#pragma once

#include <map>
#include <string>

#include "kernels/core/shape.h"
#include "proto/cpp/arrays.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed::cli {

struct InputType {
  DType dtype = DType::kF64;
  Shape shape;
  // Of a vector that comes from text, which would give a matrix of one column as a vector too.
  bool may_be_column = false;

  static InputType Of(const v1::ObjectInfo& object) {
    return {FromMessage(object.dtype()).value_or(DType::kF64),
            {object.shape().begin(), object.shape().end()}};
  }

  // Of dense or sparse data.
  static InputType Of(const v1::Operand& data) {
    const v1::Array& values = data.has_sparse() ? data.sparse().values() : data.dense().values();
    return {FromMessage(values.dtype()).value_or(DType::kF64),
            data.has_sparse() ? Shape{data.sparse().rows(), data.sparse().columns()}
                              : Shape{data.dense().shape().begin(), data.dense().shape().end()}};
  }
};

struct InputTypes {
  std::map<std::string, InputType> inputs;  // By name.
  // Each that a step refers to, under @name or its handle.
  std::map<std::string, InputType> objects;
};

}  // namespace sparsed::cli
