file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
abreast_layer(os SOURCES ${sources})
