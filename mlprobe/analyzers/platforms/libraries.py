"""Libraries that jobs on any platform use."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Role, Section

PLATFORM = Platform(
    packages="joblib horovod wandb",
    frames=[
        rules.serializes(
            "cloudpickle.* *.cloudpickle.* dill.* msgpack.* msgpack_numpy.* google.protobuf.*"
            " yaml.* simplejson.* pyarrow.pandas_compat.* pyarrow.ipc.* grpc._common.*serialize"
            " joblib._memmapping_reducer.* *.loky.backend.reduction.dump*"
        ),
        rules.reads(
            "pandas.io.*.read* numpy.lib.*npyio*.genfromtxt pyarrow.parquet.*"
            " h5py.*.__getitem__ PIL.ImageFile.load PIL.Image.open soundfile.read webdataset.*"
            " fsspec.*.read* s3fs.* gcsfs.* botocore.response.read botocore.client._make_api_call"
            " google.cloud.storage.*.download* sklearn.datasets.*"
        ),
        rules.saves("numpy.lib.*npyio*.save* joblib.numpy_pickle.dump", tag=Tag.MODEL_FILE),
        rules.reads("numpy.lib.*npyio*.load* joblib.numpy_pickle.load", tag=Tag.MODEL_FILE),
        Rule("gym.*.step gymnasium.*.step", tag=Tag.SIMULATES),
        Rule("joblib.parallel._get_sequential_output", tag=Tag.ONE_BY_ONE),
        Rule("*.loky.process_executor._process_worker", tag=Tag.POOL_WORKER),
        Rule("*.loky.backend.resource_tracker.main wandb.sdk.service.*", role=Role.OTHER),
        Rule("joblib.parallel._retrieve joblib.parallel.retrieve", kind=FrameKind.JOIN),
        rules.exchanges(
            "zmq.*.poll zmq.*.select zmq.sugar.socket.send* zmq.sugar.socket.recv* grpc._channel.*"
        ),
        rules.exchanges(
            "urllib3.*._new_conn httpcore.*._connect", kind=FrameKind.CALL, tag=Tag.CONNECTS
        ),
        rules.exchanges("urllib3.* requests.sessions.* httpx.* httpcore.*", kind=FrameKind.CALL),
        Rule("_pydevd_bundle.* coverage.pytracer.* typeguard.*", tag=Tag.DEBUGGING),
        rules.collective("horovod.*.synchronize horovod.*.all*", period=Period.STEP),
    ],
    calls=[
        rules.serializes(
            "orjson.* ujson.* msgspec.*code msgpack.* lz4.*compress zstandard.*compress"
            " snappy.*compress blosc*.*compress *.SerializeToString *.ParseFromString *.FromString"
            " *.from_pandas *.to_pandas pyarrow.array pyarrow.table *.write_batch *.read_next_batch"
        ),
        rules.reads("numpy.fromfile cv2.imread cv2.imdecode"),
    ],
    transport_threads="ZMQbg/*",
    command_roles={
        r"^(\S*/)?(srun|salloc)( |$)": Role.LAUNCHER,
        # An mlprobe inside the job, and what it starts for itself.
        r"^(\S+ )?(\S*/|-m )?mlprobe (run|attach) ": Role.LAUNCHER,
        r" -m mlprobe\.(agents|commands)\.|^\S*/py-spy record ": Role.OTHER,
        r"resource_tracker import main|^\S*/wandb-core\b": Role.OTHER,
    },
    sections={
        Section.LOGGING: "wandb.* mlflow.* tensorboardX.* comet_ml.* neptune.* clearml.* loguru.*"
        " tqdm.std.refresh tqdm.std.set_*",
    },
)
