// Zip archives of NumPy arrays, as scipy.sparse.save_npz and numpy.savez write them.
#pragma once

#include <optional>
#include <string>

#include "client/formats/io/input_file.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// CSR, CSC and COO keep their format; DIA and BSR become COO. A single plain array is dense, as is
// the one that `name` picks.
absl::StatusOr<HostObject> ReadNpz(InputFile& file, const std::optional<std::string>& name);

absl::Status WriteNpz(const HostObject& object, Sink& sink);

}  // namespace sparsed::formats
