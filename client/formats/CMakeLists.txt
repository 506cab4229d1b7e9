find_package(ZLIB REQUIRED)

sparsed_library(formats
  SOURCES
    blocks.cc check.cc convert.cc file.cc
    binary/elements.cc binary/npy.cc binary/npz.cc binary/safetensors.cc
    io/archive.cc io/growing_array.cc io/gzip.cc io/input_file.cc io/output_file.cc io/stream.cc
    text/cells.cc text/integers.cc text/line_reader.cc text/line_writer.cc
    text/matrix_market_header.cc text/matrix_market_read.cc text/matrix_market_write.cc
    text/number.cc text/table_layout.cc text/table_read.cc text/table_write.cc
  PUBLIC sparsed::core
  PRIVATE LibArchive::LibArchive ZLIB::ZLIB
          # Headers alone, which a program that links the installed library does not need.
          $<BUILD_INTERFACE:FastFloat::fast_float> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
