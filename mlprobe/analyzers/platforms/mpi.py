"""MPI, from mpi4py and from compiled programs."""

from mlprobe.analyzers.platforms.rules import Kind, Platform, Rule

PLATFORM = Platform(
    # A compiled program's samples say only that it was in MPI, and not in which call.
    frames=[
        Rule("*.libmpi.MPI", "parameter_exchange", Kind.EXCHANGE),
        Rule("mpi4py.util.pkl5.* mpi4py.util.sync.*", "parameter_exchange", Kind.EXCHANGE),
    ],
    calls=[
        Rule(
            "*.[Aa]lltoall *.Alltoall[vw] *.[Nn]eighbor_alltoall*",
            "shuffle",
            Kind.COLLECTIVE,
            "step",
        ),
        Rule(
            "*.[Aa]llreduce *.[Aa]llgather* *.[Bb]cast *.[Bb]arrier *.Reduce* *.Gather* *.Scatter*"
            " *.Scan *.[Ee]xscan *.Fence *.[Nn]eighbor_allgather*"
            " mpi4py.*.reduce mpi4py.*.gather mpi4py.*.scatter mpi4py.*.scan",
            "parameter_exchange",
            Kind.COLLECTIVE,
        ),
        Rule(
            "*.Send *.[SB]send *.ssend *.Recv *.[Ss]endrecv* *.Wait *.[Ww]aitall *.[Ww]aitany"
            " *.[Ww]aitsome *.Probe *.[IiMm]probe *.Test *.[Tt]estall *.[Tt]estany"
            " mpi4py.*.probe mpi4py.*.wait mpi4py.*.test",
            "parameter_exchange",
            Kind.EXCHANGE,
        ),
    ],
    # Tensors gather and scatter too. A communicator goes by its name, or by its `root=`.
    receivers={r"(?i)\b\w*(comm|mpi|world)\w*\.[a-z]+\(|[(, ]root=": "mpi4py.MPI.Comm"},
    command_roles={
        r"^(\S*/)?(mpirun|mpiexec|orterun|prterun|orted|prted|hydra_pmi_proxy)\b": "launcher",
    },
)
