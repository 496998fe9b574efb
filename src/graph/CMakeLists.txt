file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
abreast_layer(graph SOURCES ${sources} USES primitives)
