/* An MPI job. Usage: ranks SECONDS DOUBLES WORK_OF_RANK_0 WORK_OF_THE_OTHERS */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int rank, more = 1, doubles = atoi(argv[2]);
  double *gradients = calloc(doubles, sizeof(double));
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  long work = atol(argv[rank ? 4 : 3]);
  double deadline = MPI_Wtime() + atof(argv[1]);
  while (more) {
    volatile double sum = 0;
    for (long i = 0; i < work; i++) sum += i * 0.5;
    MPI_Allreduce(MPI_IN_PLACE, gradients, doubles, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    more = MPI_Wtime() < deadline;
    MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  return MPI_Finalize();
}
