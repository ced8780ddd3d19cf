"""MPI, from mpi4py and from compiled programs."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Platform
from mlprobe.analyzers.vocabulary import Role

PLATFORM = Platform(
    packages="mpi4py",
    # A compiled program's samples say only that it was in MPI, and not in which call.
    frames=[rules.exchanges("*.libmpi.MPI mpi4py.util.pkl5.* mpi4py.util.sync.*")],
    calls=[
        rules.shuffles(
            "*.[Aa]lltoall *.Alltoall[vw] *.[Nn]eighbor_alltoall*",
            kind=FrameKind.COLLECTIVE,
            period=Period.STEP,
        ),
        rules.collective(
            "*.[Aa]llreduce *.[Aa]llgather* *.[Bb]cast *.[Bb]arrier *.Reduce* *.Gather* *.Scatter*"
            " *.Scan *.[Ee]xscan *.Fence *.[Nn]eighbor_allgather*"
            " mpi4py.*.reduce mpi4py.*.gather mpi4py.*.scatter mpi4py.*.scan"
        ),
        rules.exchanges(
            "*.Send *.[SB]send *.ssend *.Recv *.[Ss]endrecv* *.Wait *.[Ww]aitall *.[Ww]aitany"
            " *.[Ww]aitsome *.Probe *.[IiMm]probe *.Test *.[Tt]estall *.[Tt]estany"
            " mpi4py.*.probe mpi4py.*.wait mpi4py.*.test"
        ),
    ],
    # Tensors gather and scatter too. A communicator goes by its name, or by its `root=`.
    receivers={r"(?i)\b\w*(comm|mpi|world)\w*\.[a-z]+\(|[(, ]root=": "mpi4py.MPI.Comm"},
    command_roles={
        r"^(\S*/)?(mpirun|mpiexec|orterun|prterun|orted|prted|hydra_pmi_proxy)\b": Role.LAUNCHER,
    },
)
