sparsed_library(formats
  SOURCES
    blocks.cc check.cc convert.cc file_type.cc foreign.cc read.cc write.cc
    binary/elements.cc binary/mat.cc binary/mat_check.cc binary/npy.cc binary/npz.cc
    binary/safetensors.cc
    io/archive.cc io/child_process.cc io/growing_array.cc io/inflater.cc io/input_file.cc
    io/output_file.cc io/stream.cc io/unpack.cc
    text/cells.cc text/column_names.cc text/decimal_marks.cc
    text/entry_list_layout.cc text/entry_list_read.cc
    text/integers.cc text/line_reader.cc text/line_writer.cc
    text/matrix_market_header.cc text/matrix_market_read.cc text/matrix_market_write.cc
    text/number.cc text/table_layout.cc text/table_read.cc text/table_write.cc text/text.cc
  PUBLIC sparsed::core
  PRIVATE LibArchive::LibArchive ZLIB::ZLIB
          $<BUILD_INTERFACE:${MATIO_LIBRARY}> $<INSTALL_INTERFACE:matio>
          # Headers alone, which a program that links the installed library does not need.
          $<BUILD_INTERFACE:FastFloat::fast_float> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
