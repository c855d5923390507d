// Prints how many nanoseconds a call into a library takes. LIBRARY makes that library.
#include <stdio.h>
#include <time.h>

int next(int);

#ifdef LIBRARY

char ballast[2 << 20] = {1};
int next(int number) { return number + 1; }

#else

int main(void) {
  const int calls = 1000000000;
  struct timespec start, end;
  int number = next(0);
  clock_gettime(CLOCK_MONOTONIC, &start);
  while (number < calls) number = next(number);
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("%.2f ns\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / calls);
}

#endif
