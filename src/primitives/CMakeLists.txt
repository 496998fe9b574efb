file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
abreast_layer(primitives SOURCES ${sources} USES base)
