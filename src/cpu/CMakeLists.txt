find_package(Threads REQUIRED)

# The module itself holds the kernels for the baseline instruction set: SSE2 or NEON.
darter_module(cpu USES plan ir base LIBRARIES Threads::Threads)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)
# The kernels are vector code already. The vectoriser would only take their registers for pairs of pointers.
set_property(SOURCE ${kernels} PROPERTY COMPILE_OPTIONS -ffp-contract=fast -fno-math-errno -fno-tree-vectorize)
# GCC then interleaves the long chains of steps of neighbouring vectors.
set_property(SOURCE kernels/elementwise.cpp kernels/softmax.cpp kernels/statistics.cpp APPEND
             PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>)

# Compiles the same kernels again, into the namespace `isa`.
function(add_instruction_set isa)
  add_library(darter_cpu_${isa} OBJECT ${kernels})
  target_compile_definitions(darter_cpu_${isa} PRIVATE DARTER_ISA=${isa})
  target_compile_options(darter_cpu_${isa} PRIVATE ${ARGN})
  target_include_directories(darter_cpu_${isa} PRIVATE $<TARGET_PROPERTY:darter_cpu,INCLUDE_DIRECTORIES>)
  target_sources(darter_cpu PRIVATE $<TARGET_OBJECTS:darter_cpu_${isa}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mprfchw)
  add_instruction_set(avx512 -mfma -mprfchw -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512bf16)
endif()
