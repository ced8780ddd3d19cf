"""Libraries that jobs on any platform use."""

from mlprobe.analyzers.platforms.rules import Kind, Platform, Rule

PLATFORM = Platform(
    frames=[
        Rule(
            "cloudpickle.* *.cloudpickle.* dill.* msgpack.* msgpack_numpy.* google.protobuf.*"
            " yaml.* simplejson.* pyarrow.pandas_compat.* pyarrow.ipc.*"
            " joblib._memmapping_reducer.*"
            " *.loky.backend.reduction.dump* ray.*.serialization.* distributed.protocol.*"
            " grpc._common.*serialize",
            "serialization",
            Kind.CODEC,
        ),
        Rule(
            "xgboost.core.save_model lightgbm.basic.save_model",
            "checkpoint",
            Kind.FILE,
        ),
        Rule(
            "pandas.io.*.read* numpy.lib.*npyio*.genfromtxt pyarrow.parquet.*"
            " h5py.*.__getitem__ PIL.ImageFile.load PIL.Image.open soundfile.read webdataset.*"
            " fsspec.*.read* s3fs.* gcsfs.* botocore.response.read botocore.client._make_api_call"
            " google.cloud.storage.*.download* sklearn.datasets.*",
            "input",
            Kind.FILE,
        ),
        Rule(
            "numpy.lib.*npyio*.save* joblib.numpy_pickle.dump",
            "checkpoint",
            Kind.FILE,
            tag="model_file",
        ),
        Rule(
            "numpy.lib.*npyio*.load* joblib.numpy_pickle.load", "input", Kind.FILE, tag="model_file"
        ),
        Rule("*.loky.process_executor._process_worker", tag="pool_worker"),
        Rule("*.loky.backend.resource_tracker.main wandb.sdk.service.*", role="other"),
        Rule("joblib.parallel._retrieve joblib.parallel.retrieve", kind=Kind.JOIN),
        Rule("zmq.*.poll zmq.*.select", kind=Kind.EXCHANGE, activity="parameter_exchange"),
        Rule(
            "zmq.sugar.socket.send* zmq.sugar.socket.recv* grpc._channel.* urllib3.*",
            "parameter_exchange",
            Kind.EXCHANGE,
        ),
        Rule("horovod.*.synchronize horovod.*.all*", "parameter_exchange", Kind.COLLECTIVE, "step"),
        Rule("xgboost.tracker.wait_for", kind=Kind.JOIN),
        Rule(
            "xgboost.collective.init xgboost.core.__init__ lightgbm.basic.set_network"
            " lightgbm.basic.construct",
            phase="startup",
        ),
        Rule(
            "xgboost.collective.allreduce xgboost.collective.broadcast",
            "parameter_exchange",
            Kind.COLLECTIVE,
        ),
        # Boosting builds histograms and reduces them across ranks in one native call.
        Rule(
            "xgboost.core.update xgboost.core.boost xgboost.core.eval_set lightgbm.basic.update",
            kind=Kind.MAY_EXCHANGE,
            phase="step",
        ),
        Rule("jax.*.block_until_ready jax._src.array._value", kind=Kind.DELEGATES, phase="step"),
    ],
    calls=[
        Rule(
            "orjson.* ujson.* msgspec.*code msgpack.* lz4.*compress zstandard.*compress"
            " snappy.*compress blosc*.*compress *.SerializeToString *.ParseFromString *.FromString"
            " *.from_pandas *.to_pandas pyarrow.array pyarrow.table *.write_batch"
            " *.read_next_batch",
            "serialization",
            Kind.CODEC,
        ),
        Rule("numpy.fromfile cv2.imread cv2.imdecode", "input", Kind.FILE),
    ],
    transport_threads="ZMQbg/*",
    command_roles={
        r"^(\S*/)?(srun|salloc)( |$)": "launcher",
        # An mlprobe inside the job, and what it starts for itself.
        r"^(\S+ )?(\S*/|-m )?mlprobe (run|attach) ": "launcher",
        r" -m mlprobe\.(agents|commands)\.|^\S*/py-spy record ": "other",
        r"resource_tracker import main": "other",
        r"^\S*/wandb-core\b": "other",
    },
)
