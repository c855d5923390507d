// Cooperative and cluster launches, large shared memory, variables, a second context and wrong arguments.
#include <cuda.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cuship/jit.hpp>

#define EXPECT(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(1)

using namespace cuship::jit;
using Report = std::array<int, 3>;

Report run(const Kernel& kernel, bool cooperative, uint32_t cluster, uint32_t shared_memory) {
  CUdeviceptr memory;
  Report report;
  Launch launch(4, 32);
  launch.cooperative = cooperative, launch.cluster[0] = cluster, launch.shared_memory = shared_memory;
  EXPECT(cuMemAlloc(&memory, sizeof report) == 0);
  kernel.launch(launch, memory, int(shared_memory / 4 - 1));
  EXPECT(cuMemcpyDtoH(report.data(), memory, sizeof report) == 0);
  std::printf("cooperative %d, blocks in a cluster %d, shared word %d\n", report[0], report[1], report[2]);
  return report;
}

template <typename... Arguments>
std::string refusal(const Kernel& kernel, Arguments... arguments) try {
  kernel.launch(Launch(1, 1), arguments...);
  return "";
} catch (const Error& error) {
  return error.what();
}

int main(int, char** argv) {
  // No context exists yet.
  Library library = Library::from_file(argv[1], "");
  library.link_in_background(Request("probe"));
  Kernel kernel = library.kernel(Request("probe"));
  library.wait_for_links();
  EXPECT(library.link_count() == 1);
  EXPECT((run(kernel, false, 0, 4) == Report{0, 1, 7}));
  EXPECT((run(kernel, false, 2, 4) == Report{0, 2, 7}));
  EXPECT((run(kernel, false, 0, 100 << 10) == Report{0, 1, 7}));
  EXPECT((run(kernel, true, 0, 4) == Report{1, 1, 7}));
  EXPECT((run(kernel, true, 0, 150 << 10) == Report{1, 1, 7}));
  EXPECT(refusal(kernel, 1) == "`probe` takes 2 arguments, not 1");
  EXPECT(refusal(kernel, nullptr, 1L) == "argument 2 of `probe` takes 4 bytes, not 8");
  int value = 2;
  EXPECT(cuMemcpyHtoD(kernel.variable("tuning::added").address, &value, sizeof value) == 0);
  EXPECT(run(kernel, false, 0, 4)[2] == 9);
  EXPECT(kernel.variable("launches").size == sizeof value);
  EXPECT(cuMemcpyDtoH(&value, kernel.variable("launches").address, sizeof value) == 0 && value == 6);
  CUcontext second;
#if CUDA_VERSION >= 13000
  EXPECT(cuCtxCreate(&second, nullptr, 0, 0) == 0);
#else
  EXPECT(cuCtxCreate(&second, 0, 0) == 0);
#endif
  // Once a kernel has been launched cooperatively, its grid may still look valid in other launches.
  EXPECT(run(kernel, false, 4, 200 << 10)[1] == 4);
  std::puts("every kind of launch works");
}
