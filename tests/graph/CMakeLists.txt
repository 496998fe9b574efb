# Each test_*.c is a program; the other sources are shared by all of them.
file(GLOB programs CONFIGURE_DEPENDS test_*.c)
file(GLOB support CONFIGURE_DEPENDS *.c)
list(FILTER support EXCLUDE REGEX "/test_[^/]*$")
foreach(program ${programs})
  string(REGEX REPLACE ".*/test_(.*)\\.c$" "\\1" name ${program})
  abreast_test(${name} SOURCES ${program} ${support} USES graph cpu)
endforeach()
