// Numbers as an operator types them.
#pragma once

#include <optional>
#include <string>

namespace sparsed {

// In decimal. A size may have a fraction and a unit: "1.5GiB", "200 MB".
std::optional<double> ParseNumber(const std::string& text, bool is_size);

}  // namespace sparsed
