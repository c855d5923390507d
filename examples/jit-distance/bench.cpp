// Times the JIT beside its precompiled twin, bare nvJitLink and bare cuLaunchKernel.
// Usage: jit_distance_bench EMPTY_DIRECTORY, with CUDA_CACHE_DISABLE=1 so that links are cold.
#include <cuda.h>
#include <distance_pack.h>
#include <nvJitLink.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "problem.hpp"

using cuship::jit::Library;
using Table = void (*[6][3])(Search);
extern Table twin_f32, twin_f16, twin_i8, twin_u8;

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

template <typename Work>
double milliseconds(Work work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

void must(int status) {
  if (status != 0) throw std::runtime_error("CUDA error " + std::to_string(status));
}

// A pack holds its kernel's fragment first, and then the slots and their values in order of name.
std::vector<char> bare_link(Combination choice, const std::string& arch) {
  std::vector<std::string_view> fatbins;
  std::string_view pack(reinterpret_cast<const char*>(distance_pack), distance_pack_size);
  for (size_t at = pack.find("\x50\xed\x55\xba"), size; at < pack.size(); at += 16 + size) {
    std::memcpy(&size, &pack[at + 8], 8);
    fatbins.push_back(pack.substr(at, 16 + size));
  }
  const int types[] = {2, 1, 3, 4}, filters[] = {6, 5, 7}, metrics[] = {12, 11, 13, 10, 9, 8};
  const char* options[] = {"-lto", arch.c_str()};
  nvJitLinkHandle linker;
  must(nvJitLinkCreate(&linker, 2, options));
  for (int index : {0, types[choice.type], metrics[choice.metric], filters[choice.filter]}) {
    must(nvJitLinkAddData(linker, NVJITLINK_INPUT_FATBIN, fatbins.at(index).data(), fatbins[index].size(), "fragment"));
  }
  size_t size;
  must(nvJitLinkComplete(linker));
  must(nvJitLinkGetLinkedCubinSize(linker, &size));
  std::vector<char> cubin(size);
  must(nvJitLinkGetLinkedCubin(linker, cubin.data()));
  must(nvJitLinkDestroy(&linker));
  return cubin;
}

void time_links(const char* cache, const std::string& arch) {
  auto cold = Library::from_bytes(distance_pack, distance_pack_size, cache);
  std::vector<double> bare, ratios, ready;
  for (int number = 0; number < combinations; ++number) {
    bare.push_back(milliseconds([&] { bare_link(Combination(number), arch); }));
    ratios.push_back(milliseconds([&] { cold.kernel(Combination(number).request()); }) / bare.back());
  }
  std::printf("cold link: %.3f times bare nvJitLink, which takes %.0f ms\n", median(ratios), median(bare));
  auto prelinked = Library::from_bytes(distance_pack, distance_pack_size, cache);
  for (int number = 0; number < combinations; ++number) ready.push_back(milliseconds([&] { prelinked.kernel(Combination(number).request()); }));
  must(prelinked.link_count());
  std::printf("prelinked kernel ready: %.3f ms, and %.3f ms at most\n", median(ready), *std::max_element(ready.begin(), ready.end()));
}

void time_kernels(const Library& library) {
  Problem problem(100'000, 64, 264);
  const Table* twins[] = {&twin_f32, &twin_f16, &twin_i8, &twin_u8};
  auto launch = problem.launch(nullptr);
  std::vector<double> ratios;
  for (int number = 0; number < combinations; ++number) {
    Combination choice(number);
    Search search = problem.search(choice);
    void* arguments[] = {&search};
    auto kernel = library.kernel(choice.request());
    auto twin = reinterpret_cast<const void*>((*twins[choice.type])[choice.metric][choice.filter]);
    std::vector<double> linked, precompiled;
    for (int run = 0; run < 9; ++run) {
      linked.push_back(milliseconds([&] { kernel.launch(launch, search), check(cudaDeviceSynchronize()); }));
      precompiled.push_back(milliseconds([&] {
        check(cudaLaunchKernel(twin, problem.query_count, threads, arguments, launch.shared_memory, nullptr));
        check(cudaDeviceSynchronize());
      }));
    }
    ratios.push_back(median(linked) / median(precompiled));
  }
  auto [least, most] = std::minmax_element(ratios.begin(), ratios.end());
  std::printf("kernel time: %.3f times the twin's, from %.3f to %.3f\n", median(ratios), *least, *most);
}

void time_launches(const Library& library, const std::string& arch) {
  constexpr int launches = 200;
  Problem problem(32, 1, 1);
  Search search = problem.search(Combination(0));
  void* arguments[] = {&search};
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  auto launch = problem.launch(stream);
  auto kernel = library.kernel(Combination(0).request());
  CUmodule module;
  CUfunction function;
  must(cuModuleLoadData(&module, bare_link(Combination(0), arch).data()));
  must(cuModuleGetFunction(&function, module, "scan"));
  // Batches are short enough for the queue never to fill, so this is the host's time alone.
  auto batch = [&](auto once) {
    check(cudaStreamSynchronize(stream));
    return milliseconds([&] {
      for (int i = 0; i < launches; ++i) once();
    });
  };
  std::vector<double> ours, bare;
  for (int round = 0; round < 301; ++round) {
    ours.push_back(batch([&] { kernel.launch(launch, search); }));
    bare.push_back(batch([&] { must(cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, launch.shared_memory, stream, arguments, nullptr)); }));
  }
  std::printf("warm launch: %.3f times bare cuLaunchKernel, which takes %.2f us\n", median(ours) / median(bare), median(bare) * 1000 / launches);
}

int main(int argc, char** argv) {
  if (argc != 2) return std::fputs("usage: jit_distance_bench EMPTY_DIRECTORY\n", stderr), 2;
  cudaDeviceProp gpu;
  check(cudaGetDeviceProperties(&gpu, 0));
  check(cudaFree(nullptr));
  std::string arch = "-arch=sm_" + std::to_string(gpu.major * 10 + gpu.minor);
  time_links(argv[1], arch);
  auto library = Library::from_bytes(distance_pack, distance_pack_size, argv[1]);
  time_kernels(library);
  time_launches(library, arch);
}
