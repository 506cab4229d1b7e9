sparsed_test(formats
  SOURCES
    convert_test.cc damage_test.cc file_test.cc fixture.cc foreign_test.cc read_test.cc
    real_files_test.cc
    binary/mat_test.cc binary/npy_test.cc binary/npz_test.cc binary/safetensors_test.cc
    io/child_process_test.cc
    text/entry_list_test.cc text/matrix_market_test.cc text/table_test.cc text/text_test.cc
  LIBRARIES sparsed::formats nlohmann_json::nlohmann_json LibArchive::LibArchive ${MATIO_LIBRARY})
