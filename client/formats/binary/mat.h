// MATLAB's .mat files of versions 4 to 7.3, through matio.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "client/formats/io/input_file.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// Whether a .mat file that starts so is MATLAB's binary one. Octave and PETSc use that name too.
bool StartsMat(std::string_view head);

// Checks what matio would misread in a file of versions 5 to 7: that no variable is cut short, that
// the checksums hold, and that each array has the values that its shape needs. Passes other
// versions.
absl::Status CheckMat(Source& source);

// `name` is a variable, or a field such as "Problem.b". Without it, reads "Problem.A" or else the
// only numeric array. A sparse matrix is CSC, and a dense one of one column is a vector.
// `file` is open at `path`, and nothing has been read from it.
absl::StatusOr<HostObject> ReadMat(InputFile& file, const std::filesystem::path& path,
                                   const std::optional<std::string>& name);

}  // namespace sparsed::formats
