file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
abreast_layer(device SOURCES ${sources} USES cpu cuda vulkan)
