"""Random credentials, and the commands, URLs and source lines that people put them in."""

import shlex
import string
import uuid

ALPHABETS = [
    string.ascii_letters + string.digits,
    string.ascii_letters + string.digits + "+/",
    string.ascii_letters + string.digits + "-_",
    string.ascii_uppercase + "234567",
    string.ascii_lowercase,
    string.digits,
    "0123456789abcdef",
    string.ascii_letters + string.digits + "!#$%&*()?@^~:;,.=",
]
PREFIXES = ["", "", "", "hf_", "sk-", "AKIA", "eyJhbGciOi."]
WORDS = ["hunter", "Swordfish", "letmein", "dragon", "Tr0ub4dor", "qwerty", "monkey"]

URLS = [
    "https://{}@github.com/a/b.git",
    "postgres://me:{}@db:5432/runs",
    "s3a://AKID:{}@bucket/data",
    "redis://:{}@cache",
    "https://store.example/data.tar?sv=1&x={}",
    "https://hooks.example/services/{}",
    "https://example.org/#{}",
    "jdbc:oracle:thin:name/{}@db",
    "jdbc:sqlserver://db;user=me;x={}",
    "Server=db;Uid=me;Other={}",
]
# Here nothing but its place gives a credential away.
ARGUMENTS = [
    *("--db-pass {}", "--db-pass={}", "-p {}", "-p{}", "-u me:{}", "--flavour {}", "-a {}"),
    *("--flavour={}", "ANYTHING={}", "login me {}", "config set password {}", "--pin {}"),
    *("--conf spark.executorEnv.X={}", "--conf=spark.hadoop.fs.x={}", "-Djavax.net.ssl.x={}"),
    *("-H 'Authorization: token {}'", "-c 'wandb login {}; ls /tmp/a'", """'{{"a": "{}"}}'"""),
    """-c 'import os; os.environ["X"]="{}"'""",
    *(f"{flag}'{url}'" for url in URLS for flag in ("", "--data ", "--url=")),
]
# Here a plain name is kept, so only what was drawn by a machine can be told from one.
OPAQUE_ARGUMENTS = ["--name {}", "--data /data/{}/train", "{}", "--{}", "{}.json", "-m {}"]
LINES = [
    *('login("me", "{}")', "f(x='{}')", 'env["X"] = "{}"', 'f({{"a": b"{}"}})', "f()  # {}"),
    *('f(f"Bearer {} {{f}}")', 'f("""{}""")', 'f("spark.a.b", "{}")', 'f(r"it\\"s {}")'),
    *(f'f(url="{url}")' for url in URLS),
]
OPAQUE_LINES = ['f(name="{}")', 'env["{}"] = 1', 'f("/data/{}/a.csv")']
MESSAGES = [f"ssh said: cannot reach {url}." for url in URLS[:7]] + ["It ran with --token {} set."]
STAGES = ["SELECT * FROM t WHERE k = '{}'", *(f"load at {url}:12" for url in URLS)]


def drawn(chance):
    if chance.random() < 0.1:
        return str(uuid.UUID(int=chance.getrandbits(128)))
    length = chance.choice([20, 24, 32, 40, 64, 200])
    return chance.choice(PREFIXES) + "".join(chance.choices(chance.choice(ALPHABETS), k=length))


def chosen(chance):
    """As a person would."""
    short = "".join(chance.choices(chance.choice(ALPHABETS), k=chance.randint(8, 12)))
    return chance.choice([short, f"{chance.choice(WORDS)}{chance.randrange(100)}"])


class Planter:
    def __init__(self, chance):
        self.chance, self.planted = chance, []

    def credential(self, opaque=False):
        self.planted.append(
            (drawn if opaque or self.chance.random() < 0.5 else chosen)(self.chance)
        )
        return self.planted[-1]

    def command(self):
        forms = [(form, False) for form in ARGUMENTS] + [(form, True) for form in OPAQUE_ARGUMENTS]
        command = []
        for form, opaque in self.chance.sample(forms, 6):
            credential = self.credential(opaque)
            command += ["--lr", "1", *(word.format(credential) for word in shlex.split(form))]
        return command

    def texts(self, forms, opaque=False):
        return [form.format(self.credential(opaque)) for form in forms]

    def lines(self):
        return self.texts(LINES) + self.texts(OPAQUE_LINES, opaque=True)

    def found_in(self, text):
        """Sixteen characters in a row count as found."""
        return [
            one
            for one in self.planted
            if any(one[at : at + 16] in text for at in range(0, max(len(one) - 15, 1), 4))
        ]
