"""PyTorch Lightning and Fabric."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import Platform

PLATFORM = Platform(
    packages="lightning pytorch_lightning lightning_fabric",
    frames=[
        rules.starts("*lightning*.setup_environment *lightning*._run_sanity_check"),
        rules.saves("*lightning*.save_checkpoint"),
    ],
)
