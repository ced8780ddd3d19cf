"""The jobs that remedies are pasted into."""

from tests.remedies.case import Script

TORCH = "torch.nn.modules.module._call_impl torch.utils.data.dataloader.__next__"
WRAPPED = "torch.nn.parallel.distributed.forward"
LOADER_PROCESS = "torch.utils.data._utils.worker._worker_loop"
_FSDP = "torch.distributed.fsdp"
_TRAINER = f"{TORCH} transformers.trainer.train accelerate.accelerator.backward"
_LIGHTNING = f"{TORCH} lightning.pytorch.trainer.trainer.fit"

LOOP = Script("loop.py", TORCH, 1, "net", {"DataLoader": "batches", "Optimizer": "sgd"})
CHANGING_SHAPES = Script("changing_shapes.py", f"{TORCH} torch._dynamo.convert_frame.compile")
DDP = Script(
    "ddp.py", f"{TORCH} {WRAPPED}", 2, "net", {"DistributedDataParallel": "net", "Optimizer": "sgd"}
)
DDP_ACCUMULATING = Script("ddp_accumulating.py", f"{TORCH} {WRAPPED}", 2, "net")
FSDP1 = Script("fsdp1.py", f"{TORCH} {_FSDP}._runtime_utils._unshard", 2, "net")
FSDP2 = Script("fsdp2.py", f"{TORCH} {_FSDP}._fully_shard._fsdp_state._pre_forward", 2, "net")
FABRIC = Script("fabric.py", f"{TORCH} {WRAPPED} lightning.fabric.wrappers.forward", 2, "net")
EXPERTS = Script("experts.py", TORCH, 2)
TRAINER = Script("hf_trainer.py", _TRAINER, variables={"TrainingArguments": "arguments"})
TRAINER_DDP = TRAINER._replace(functions=f"{_TRAINER} {WRAPPED}", ranks=2)
LIGHTNING = Script("lightning_fit.py", _LIGHTNING, variables={"LightningTrainer": "fitter"})
LIGHTNING_DDP = LIGHTNING._replace(functions=f"{_LIGHTNING} {WRAPPED}", ranks=2)
KERAS = Script(
    "keras_fit.py",
    "keras.src.backend.tensorflow.trainer.fit tensorflow.python.data.ops.iterator_ops.__next__",
)
XGBOOST = Script("xgboost_train.py", "xgboost.core.update")
LIGHTGBM = Script("lightgbm_train.py", "lightgbm.basic.update")
FOREST = Script("forest.py", "sklearn.ensemble._forest.fit")
POOL = Script("pool.py", "multiprocessing.pool.starmap")
SPARK = Script("spark.py", "pyspark.sql.classic.dataframe.collect", on_spark=True)
SPARK_ALS = Script("spark_als.py", "pyspark.ml.base.fit", on_spark=True)
