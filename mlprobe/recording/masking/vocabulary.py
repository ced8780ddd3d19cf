"""The words that masking knows. One that is missing here costs readability, never a secret."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A setting whose name ends in one of these holds no credential, so its value may be a plain name.
# Functions count too, for their first argument. Plurals are understood.
HARMLESS_SETTINGS = _words(
    """
    accelerator act action activation addr address agg aggregation algo algorithm alias amp
    approximate arch architecture argument attention attn attr axis backbone backend bandwidth batch
    benchmark beta bias bind booster bucket buffer by byte cache channel checkpoint ckpt class
    classpath codec col column compression compressor conf config context core cp criterion data
    dataset decay decoder decoding deepspeed desc dest device dim dir direction directory
    distribution divisor dropout dtype einsum embedding encoder encoding endpoint engine epoch eps
    epsilon estimator eval experiment fault feature field file filename filter fn folder format
    framework freq frequency fsdp func function gamma getattr gpu gres group groupby hasattr host
    hostname how ifname impl implementation init initializer input interpolation interval iter
    iteration jar kernel kind label lang language launcher layer len length level library limit
    loader location log logdir logger loss lr m make master memory method metric milestone mode
    model module momentum monitor name net network nnode node nonlinearity norm objective offload on
    operation opt optim optimizer order out outdir output padding parallel parallelism partition
    path penalty pipeline platform plugin policy pooling port precision prefix preset pretrained
    processor project projector protocol quant quantization queue rank rate ratio recipe reduce
    reduction region regularizer repo resolution resume revision role root sample sampler scalar
    scale scaling scenario schedule scheduler scoring script seed select serializer shape sharding
    side size solver split stage step strategy style subset suffix tag target task template tensor
    test threshold timeout to tokenizer tower train transport truncation type unit url val variant
    version vocab warmup weight width worker wrap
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

# The field's own words. Text that is made of these, and of those above, is kept wherever it stands.
TERMS = _words(
    """
    absolute acc accum accumulation accuracy action actor adadelta adafactor adagrad adam adamax
    adamw adapter adaptive add advantage after agent all allgather alloc allreduce alpha and
    annealing anti any append approx argmax args array arrow ascii async asyncio at attentions auc
    audio augment autotune average avg await backward balanced bar base baseline batches before
    benchmark bernoulli bert best bfloat bfloat16 bicubic bidirectional bigint bilinear bin binary
    bit bits blas block blocking bnb bool boolean both box broadcast buckets bulk bytes c10d
    calibration callback caption cartpole cat categorical causal center channels chat check
    checkpointing chunk cifar cifar10 cifar100 circular classes classification classifier clean
    clicks clip cls cluster cnn coalesce coco collate collect color colour compile completed
    completion compute concat constant content contiguous conv copy correct cos cosine count cpus
    critic cross crossentropy csv cublas cudagraphs cudnn current custom cycle dart dask dataloader
    date day ddp debug decode default delta dense deploy depth describe detect deterministic dict
    diff diffusion disable disabled disk dist distributed doc done dot double down download dp dpo
    drop dump duration dynamic dynamo eager early edge elapsed elu ema embed embeddings embeds empty
    enable enabled encode end entropy env episode episodic equal error errors euclidean evaluation
    event every exact example executor exp expandable expert exponential export extra f1 factor
    failed fast fc fetch ffn filename fill final find finetune finished first fixed flash flat
    flatten flax flex float float16 float32 float64 floor flops fold for force fork forkserver
    forward found fp8 fraction frame freeze from frozen full fused gate gather gaussian gb gbdt
    gbtree gc gelu gemma gen generate generation generator global glorot glue gpt gpt2 grad gradient
    gradients graph gray greedy grid gru gzip half hash he head header heads height hf hidden high
    highest hinge hist histogram history hook horovod hub huber hybrid hyperparameters id identity
    ids idx ignore image imagenet img in index indices inductor inf infer inference info inner
    instruct int int16 int32 int4 int64 int8 integer inter intra inverse io is item jax jit job join
    jpeg jpg json jsonl keep keras kind kl kryo kv l1 l2 lamb lambda large last latency latest lbfgs
    leaky learner learning left less lightgbm lightning line linear lion list llama llm lm load
    loaded loading local logging logistic logit logits logloss logprob logreg long longest lora low
    lower lstm lz4 macro mae main manual map mask masked math matmul matrix max maximize mb median
    medium merge message meta micro min mini minibatch minimize mistral mixed ml mlflow mllib mlm
    mlp mlp1 mlp2 mmap mnist moe mps ms mse multi multiclass mxnet nan native nearest neg negative
    nesterov new next nf4 nll nn no noise normal normalize not np nproc num number numpy nvidia nvme
    object obs observation of offline offset ok old omp one online only onnx open or original other
    outer over overhead overlap overwrite pack packed packing pad page pandas param parameter
    parameters params parquet partial patch peft per percent perplexity persistent phase pickle pil
    pixel plain plateau pmls png point polynomial pool pos position positive post ppl ppo pre pred
    prediction predictions prefetch preprocess pretrain prob process processed profile profiler
    progress proj prompt pt pyspark pytest python pytorch quantize query question qwen rand random
    range raw ray rdd rdzv read real recall reconstruction recursive reflect regression regular
    reinforce relative relu remat remove repeat replace replay replica replicate report reset
    residual resize resnet resnet101 resnet152 resnet18 resnet34 resnet50 response restart result
    retry return reward rgb rgba right rms rmse rmsprop rnn roberta roc rollout rope rouge round row
    running runtime safetensors same save saved saving score sdpa search sec second seconds segment
    segments semi sentence seq sequence sequential serial setup sft sgd shard sharded share shared
    short shuffle sigmoid silu simple sin single skew skip slot slow small smi smooth smoothing
    snappy socket soft softmax softplus sort source spark sparse spawn speculation speed sql sqrt
    squared src stack stale standard started starting state static stats status std stderr stdout
    stop storage store str straggler stream strict stride string submit summary swiglu swish sync
    synthetic system t5 table tanh temp temperature tensorboard tensorflow testing text tf tf32 tgt
    the thread throughput timestamp tiny title tokenize tokenizers tokens top torch torchvision
    total tp tpu tqdm trace trainer training transformer transformers tree trial triton truncate
    truncated tune txt uint8 unet uniform unknown unused up update upper use used using utf8 valid
    value variance vector verbose video view vision vit vllm wait wall wandb warn warning weighted
    where window with without word work world write xavier xformers xgboost xla xpu year yes zero
    zeros zstd
    """
)

# Whatever follows one of these and a colon or a comma may be its password.
ACCOUNTS = _words("admin administrator guest postgres root user username")

FILE_ENDINGS = _words(
    """
    arrow bin c cfg ckpt conf cpp csv cu err flac gz h5 html ini ipynb jar java jl jpeg jpg json
    jsonl log md mp4 npy npz onnx orc out parquet pdf pkl png pt pth py pyc pyz r safetensors sbatch
    scala sh so tar tfrecord toml tsv txt wav xml yaml yml zip zst
    """
)

# Behind a name that ends in one of these, even a number or a path is left out.
CREDENTIALS = _words(
    """
    apikey auth authorization bearer code cookie cred credential dsn jwt key login otp pat pin pw
    sig signature token
    """
)
