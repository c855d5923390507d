// Runs every combination, and a metric given as source, against the CPU.
// Usage: jit_distance [THREADS]
#include <distance_pack.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include "problem.hpp"

using cuship::jit::Library;

const char* const cubic_source = R"(
  struct Sums { float a, b, c; };
  __device__ void add_to_metric(Sums& sums, float x, float y) { sums.a += fabsf((x - y) * (x - y) * (x - y)); }
  __device__ float finish_metric(Sums sums) { return sums.a; }
)";

struct cubic : metrics::Plain {
  static void add(Sums& sums, float x, float y) { sums.a += fabsf((x - y) * (x - y) * (x - y)); }
};

// The combination after the last is the one with the user's metric.
bool is_right(const Library& library, const Problem& problem, int number, cudaStream_t stream) {
  bool is_custom = number == combinations;
  Combination choice(is_custom ? 1 : number);
  auto request = choice.request();
  if (is_custom) request.with_source("metric", cubic_source);

  Search search = problem.search(choice);
  library.kernel(request).launch(problem.launch(stream), search);
  check(cudaStreamSynchronize(stream));

  using namespace metrics;
  const decltype(&Problem::agrees_with_cpu<l2>) references[] = {
      &Problem::agrees_with_cpu<l2>,     &Problem::agrees_with_cpu<l1>,       &Problem::agrees_with_cpu<linf>, &Problem::agrees_with_cpu<dot>,
      &Problem::agrees_with_cpu<cosine>, &Problem::agrees_with_cpu<canberra>, &Problem::agrees_with_cpu<cubic>};
  return (problem.*references[is_custom ? 6 : choice.metric])(search, choice.filter);
}

int main(int argc, char** argv) try {
  auto library = Library::from_bytes(distance_pack, distance_pack_size);
  Problem problem(3000, 24, 3);
  std::atomic<int> right = 0, tried = 0;
  std::vector<std::thread> workers;
  for (int worker = 0; worker < (argc > 1 ? std::stoi(argv[1]) : 1); ++worker) {
    workers.emplace_back([&, worker] {
      cudaStream_t stream;
      check(cudaStreamCreate(&stream));
      for (int step = 0; step <= combinations; ++step, ++tried) {
        try {
          // Threads start in pairs, so they race both for one key and for different ones.
          right += is_right(library, problem, (step + worker / 2 * 9) % (combinations + 1), stream);
        } catch (const std::exception& error) {
          std::fprintf(stderr, "%s\n", error.what());
        }
      }
    });
  }
  for (auto& worker : workers) worker.join();
  std::printf("%d of %d match the CPU; linked %d\n", right.load(), tried.load(), int(library.link_count()));
  return right != tried;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
