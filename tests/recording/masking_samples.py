"""Made-up secrets in the places where people put them, and ordinary text that must stay whole."""

# As people choose them, and as services draw them.
CHOSEN = [
    *("Falcon2024", "hunter2", "swordfish", "Summer_2023", "correct-horse-battery", "Tr0ub4dor"),
    *("changeme", "P@ssw0rd!", "letmein99", "blue.Whale7", "Spark2024", "test1234", "48151623"),
    "scDToEMA8",  # drawn, and yet made of short words
]
DRAWN = [
    "hf_" + "QzXvKpLmWnRtYbGhJdFsAcEuIoNxMqTzVw",
    "ghp_" + "8fK2xQ7bLm4Zr8TnW3vYc6HdJ1sPa9GeU5oB",
    "3f9a1c7e5b2d48f0a6c3e9b17d4f8a2c5e0b6d91",
    "AKIA" + "Q3ZR7XW2MK5TB4VN",
    "7c9e6679-7425-40de-944b-e07fc1f90ae7",
]

SECRET_COMMANDS = """
train.py --auth-config admin:{}
train.py --auth-config {}
train.py --db-conf password:{}
train.py --db-conf=password:{}
train.py --host admin:{}
train.py --host alice:{}
train.py --host alice:{}@db:5432
train.py --endpoint svc:{}@10.0.0.4
train.py --config user:bob,password:{}
train.py --config user=bob,pwd={}
train.py --config password,{}
train.py --data token:{}
train.py --input sftp:bob:{}
train.py --data /mnt/bob:{}/train
train.py --model registry/bob:{}
train.py db.conf=password:{}
train.py +logger.url=bob:{}
train.py bob:{}
train.py --secret-name {}
train.py --credentials {}
train.py --creds-data {}
train.py --wandb-key {}
train.py --hub_token={}
train.py --cookie {}
train.py --remote {}
train.py --lr 0.1 {}
train.py --host db bob {}
train.py --conf 'password: {}'
train.py --header Authorization: {}
train.py --tracking-url https://bob:{}@mlflow.example
train.py --data s3://bob:{}@bucket/x
train.py --password:{}
spark-submit --conf spark.ssl.keyStorePassword={} job.py
spark-submit --conf spark.executorEnv.DB_CONF=bob:{} job.py
java -Ddb.config=bob:{} Main
env PGPASSWORD={} psql
env DB_HOST=bob:{} python a.py
sshpass -p {} ssh node1
curl -u bob:{} localhost
redis-cli -a {}
docker run -e WANDB={} image
""".strip().splitlines()

SECRET_LINES = """
post(url, data="password:{}")
post(url, data="bob:{}")
post(url, data="user=bob,password={}")
post(url, data="password={}")
post(url, data=b"token:{}")
post(url, auth=("bob", "{}"))
post(url, auth_data="{}")
post(url, headers={{"Authorization": "Bearer {}"}})
post(url, json={{"config": "admin:{}"}})
connect(host="admin:{}")
connect("db", "bob", "{}")
connect("host=db user=bob password={}")
client.login("master", "{}")
sessions["bob:{}"] = 1
table = {{"bob:{}": 1}}
name = "admin:{}"
load(path="/mnt/bob:{}/a.csv")
spark.read.option("password", "{}").load()
builder.config("spark.hadoop.fs.s3a.secret.key", "{}")
builder.config("spark.executorEnv.DB_CONF", "bob:{}")
os.environ.setdefault("HF_TOKEN", "{}")
os.getenv("DB_PASSWORD", "{}")
parser.add_argument("--password", type=str, default="{}")
run(["mysql", "--password", "{}"])
run("sshpass -p {} ssh node1")
print(f"step {{step}} password: {}")
engine(f"postgresql://bob:{}@{{host}}/runs")
print(f"{{check('{}')}}")
if typed == "{}":
ftp = FTP("files", "bob", "{}")
step()  # the password is {}
""".strip().splitlines()

# Names of threads, a trace's annotations, and what other programs say.
SECRET_MESSAGES = """
fetch https://bob:{}@data.example/shard-1
load bob:{}@db
login admin:{}
password:{}
password: {}
the password is {}
PASSWORD={}
connect(password='{}')
{{"token": "{}"}}
Authorization: Bearer {}
+ sshpass -p {} ssh node1
""".strip().splitlines()

# A wordlike folder's name cannot be told from any other, so only drawn secrets go in the first.
DRAWN_FILES = ["/srv/{}/train.py", "/srv/run-{}.py", "<job {}>", "{}", "/a/{}/site-packages/b/c.py"]
SECRET_FILES = [
    *("https://bob:{}@git.example/train.py", "https://git.example/train.py?key={}"),
    *("/mnt/bob:{}@share/train.py", "<config password={}>", "/mnt/admin:{}/train.py"),
    "https://hooks.example/{}",
]

ORDINARY_ARGUMENTS = """
--betas 0.9,0.95
--betas 0.9 0.999
--betas=(0.9,0.98)
--attn flash_attention_2
--attn_implementation sdpa
--padding max_length
--milestones [30,60,90]
--mean 0.48145466 0.4578275 0.40821073
--eps 1e-08
--tokens 524288
--warmup 2_000
--vocab 131072
--seed 20240131
--torch_dtype bfloat16
--mixed_precision no
--sharding FULL_SHARD
--fsdp 'full_shard auto_wrap'
--lora_target_modules q_proj k_proj v_proj o_proj
--lora_target q_proj,v_proj
--report_to wandb tensorboard
--compile max-autotune
--remat full
--sched cosine
--env-id CartPole-v1
--model_args pretrained=gpt2,dtype=float16
--rdzv_backend c10d
--rdzv_endpoint node1:29400
--host node1:4,node2:4
--nnodes 1:4
--gres gpu:a100:4
--time 01:30:00
--mem 64G
--cpu-bind cores
--bind-to none
--map-by slot
--devices 0,1,2,3
--device cuda:1
--resolution 224x224
--split train[:10%]
--init-method env://
--dist-url tcp://127.0.0.1:23456
--data /data/imagenet-1k/train-*.tar
--pooling cls
--norm rmsnorm
--dropout 0.1
--zero 3
--offload nvme
--tree_method hist
--deploy-mode cluster
--conf spark.sql.shuffle.partitions=200
--conf spark.serializer=org.apache.spark.serializer.KryoSerializer
--conf spark.sql.files.maxPartitionBytes=134217728
--conf spark.sql.autoBroadcastJoinThreshold=-1
trainer.precision=bf16-mixed
trainer.strategy=ddp_find_unused_parameters_true
model.hidden=[512,512]
NCCL_DEBUG=INFO
NCCL_SOCKET_IFNAME=eth0
PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
TOKENIZERS_PARALLELISM=false
""".strip().splitlines()

ORDINARY_COMMANDS = """
mlprobe train pmls --task mlp --straggler random
mlprobe lab --nodes 2 --bandwidth 200mbit -- mlprobe train torch
mlprobe study --platforms torch,mxnet --bandwidth 1gbit,100mbit
accelerate launch --multi_gpu train.py
tune run lora_finetune_single_device --config llama3/8B_lora
yolo detect train data=coco8.yaml
ray job submit -- python train.py
uv run --with torch python -m pytest
ray::RayTrainWorker.execute
""".strip().splitlines()

ORDINARY_LINES = r"""
batch = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt")
batch = tokenizer.pad(rows, padding="longest", pad_to_multiple_of=8)
x = torch.randn(131072, 64)
x = torch.empty(1048576 * 16, 250002)
x = (x - 0.48145466) / 0.26862954
mask = bits & 0xFFFFFFFF
seed = randint(0, 2147483647)
builder.config("spark.sql.shuffle.partitions", "2")
builder.config("spark.sql.shuffle.partitions", "2000").config("spark.driver.memory", "16g")
spark.conf.set("spark.sql.adaptive.enabled", "false")
spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "10485760")
spark.read.option("inferSchema", "true").csv("data/a.csv")
frame.join(other, on="user_id", how="left")
frame.withColumn("score", col("clicks") / 2)
frame.write.mode("overwrite").parquet(out)
model = torch.compile(model, mode="reduce-overhead")
model = load(name, attn_implementation="flash_attention_2", device_map="auto")
with torch.autocast("cuda", dtype=torch.bfloat16):
torch.set_float32_matmul_precision("high")
dist.init_process_group("cpu:gloo,cuda:nccl")
mp.set_start_method("spawn")
torch.load(path, map_location="cpu")
y = torch.einsum("bhqd,bhkd->bhqk", q, k)
y = rearrange(x, "b n (h d) -> b h n d", h=8)
y = F.interpolate(x, scale_factor=2, mode="nearest")
y = F.gelu(x, approximate="tanh")
y = x.astype("float32")
image = Image.open(path).convert("RGB")
config = LoraConfig(target_modules=["q_proj", "v_proj"], bias="none")
no_decay = ["bias", "LayerNorm.weight"]
data = data.map(encode, batched=True, remove_columns=["text", "label"])
data.set_format("torch", columns=["input_ids", "attention_mask"])
labels = batch.pop("labels")
rank = int(os.environ.get("LOCAL_RANK", "0"))
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["MASTER_PORT"] = "29500"
writer.add_scalar("train/loss", loss.item(), step)
self.log("val_loss", loss, sync_dist=True)
print(f"epoch {epoch} loss {loss.item():.4f}")
print("step %d: loss %.3f" % (step, loss))
print("Epoch {}: accuracy {:.2f}".format(epoch, accuracy))
torch.save(model.state_dict(), f"checkpoint_{step}.pt")
model.compile(optimizer="adam", loss="sparse_categorical_crossentropy", metrics=["accuracy"])
layers.Conv2D(64, 3, padding="same", activation="relu")
xgb.train({"objective": "binary:logistic", "tree_method": "hist"}, data)
search = GridSearchCV(model, grid, scoring="f1_macro")
env = gym.make("CartPole-v1")
for phase in ["train", "val"]:
subprocess.run(["nvidia-smi"], check=True)
""".strip().splitlines()
