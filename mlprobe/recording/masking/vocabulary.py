"""The words that masking knows. One that is missing here costs readability, never a secret."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A setting whose name ends in one of these holds no credential, so its value may be a plain name.
# Functions count too, for their first argument. Plurals are understood.
HARMLESS_SETTINGS = _words(
    """
    accelerator act activation addr address algo algorithm alias amp arch architecture argument
    attention attr backbone backend bandwidth batch booster bucket by cache checkpoint ckpt class
    classpath col column compression compressor conf config context core cp criterion data dataset
    decay decoder deepspeed device dim dir directory dtype encoder encoding endpoint engine epoch
    eval experiment fault file folder format framework fsdp getattr gpu gres group hasattr host
    hostname impl implementation init input interval iter iteration jar kind label lang language
    launcher layer len length level loader log logdir logger loss lr m master memory method metric
    mode model module name net network nnode node norm objective opt optim optimizer out outdir
    output partition path platform policy pooling precision preset pretrained project protocol
    quantization queue rank reduction region resume role root sample sampler scenario schedule
    scheduler script seed select serializer shape size split stage step strategy tag target task
    test to tokenizer train transport type url val variant version weight worker
    """
)

# Words that may stand anywhere: programs that start others, their verbs, roles and common values.
COMMON_WORDS = _words(
    """
    accelerate apptainer bash conda deepspeed docker env horovodrun java mlprobe mpiexec mpirun
    nice nohup numactl poetry ray sh singularity sleep spark-submit srun taskset time timeout
    torchrun uv
    attach eval evaluate exec fit lab launch predict run serve start test train val validation
    chief client cluster driver evaluator master ps scheduler server worker
    auto false none null off on true
    ab bf16 big cpu cuda fp16 fp32 gloo gpu little mean mpi nccl rb sum utf-8 wb yarn __main__
    """
)

FILE_ENDINGS = _words(
    """
    arrow bin c cfg ckpt conf cpp csv cu gz h5 ini ipynb jar java jl json jsonl log npy npz onnx
    orc parquet pkl pt pth py pyc pyz r safetensors sbatch scala sh so tar tfrecord toml tsv txt
    xml yaml yml zip zst
    """
)

# Behind a name that ends in one of these, even a number or a path is left out.
CREDENTIALS = _words(
    "apikey auth authorization code credential key login otp pin pw sig signature token"
)
