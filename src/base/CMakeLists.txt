file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
abreast_layer(base SOURCES ${sources} USES os)
