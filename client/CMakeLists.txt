add_subdirectory(formats)

sparsed_library(generate SOURCES generate/generate.cc PUBLIC sparsed::core)
