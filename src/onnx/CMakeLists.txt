file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
abreast_layer(onnx SOURCES ${sources} USES graph)
