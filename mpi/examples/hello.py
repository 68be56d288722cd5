"""Adds up the ranks' numbers. Run it with `mpiexec -n 4 python hello.py`."""

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank)
if world.rank == 0:
    library = MPI.Get_library_version().split()[0]
    print(f"{library}: ranks {world.size}, sum {total}")
