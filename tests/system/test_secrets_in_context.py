"""Credentials without a vendor's shape. In each form, § stands for the credential."""

import json
import random
import string

import pytest

from dshd.system import secrets
from dshd.system.secrets import context, shapes

pytestmark = pytest.mark.usefixtures("each_search")

RANDOM = random.Random(2)


def some(count, letters=string.ascii_letters + string.digits):
    return "".join(RANDOM.choices(letters, k=count))


HEX = "0123456789abcdef"
TOKENS = [some(32), some(40, HEX), "-".join(some(count, HEX) for count in (8, 4, 4, 4, 12)), some(43) + "="]
PASSWORDS = ["hunter22", "Tr0ub4dor&3", "P@ssw0rd!2024", "Zhang_San#1990", some(20)]

TOKEN_FORMS = [
    "export ARK_API_KEY=§",
    "STEP_KEY='§' python main.py",
    "SECRET_KEY_BASE=§\r\nDEBUG=1",
    "set DASHSCOPE_API_KEY=§",
    'setx SPARK_API_SECRET "§"',
    '$env:QIANFAN_SECRET_KEY = "§"',
    "set -gx GITEE_TOKEN §",
    "ENV APP_SECRET §",
    "api_key: §  # production",
    "    client-key-data: §",
    '{"appSecret": "§", "n": 1}',
    "{'access_token': '§'}",
    '"auths": {"registry.example": {"auth": "§"}}',
    "//registry.example/:_authToken=§",
    'client = OpenAI(api_key="§", base_url=url)',
    'os.environ["MINIMAX_API_KEY"] = "§"',
    'API_KEY: str = "§"',
    'const API_TOKEN: &str = "§";',
    "const accessKeySecret = `§`;",
    'secretKey := "§"',
    "'client_secret' => '§',",
    'headers.put("X-Api-Key", "§");',
    '#define API_KEY "§"',
    "<apiKey>§</apiKey>",
    '<add key="ApiKey" value="§" />',
    "- name: API_TOKEN\n  value: §",
    '{"name": "API_TOKEN", "value": "§"}',
    "AccountName=a;AccountKey=§;EndpointSuffix=b",
    "aws configure set aws_session_token §",
    "vault login --token §",
    "curl -H 'Authorization: Bearer §' localhost",
    '{"Authorization": "Basic §"}',
    "Authorization: token §",
    "Authorization: §",
    "PRIVATE-TOKEN: §",
    "Cookie: lang=en; sessionid=§; theme=dark",
    "https://api.example/v1?access_token=§&page=2",
    "https://api.example/send?key=§",
    "https://open.feishu.cn/open-apis/bot/v2/hook/" + "§",
    "git clone https://§@git.example/a.git",
    "Secret Key:\t§",
    "| AccessKeySecret | § |",
    "**API key**: `§`",
    "my api key is §.",
    "密钥是§，别外传",
    "我的key是§",
    "我的 key 是 §",
    "key 是§",
    "Key：§",
    "AppSecret(小程序密钥) §",
    'ERNIE_SK="§"',
    "QIANFAN_AK=§",
    "configuration.sk = '§'",
    "const k = process.env.API_KEY || '§'",
    'k = os.getenv("API_KEY") or "§"',
    'builder().apiKey("§").build()',
    'gh secret set NAME --body "§"',
    "echo § | gh auth login --with-token",
]
PASSWORD_FORMS = [
    "DB_PASSWORD=§\nDB_HOST=db",
    "DB_PASS=§",
    "MYSQL_PWD='§' mysql",
    "spring.datasource.password=§",
    "password = §",
    "  password: §\n  user: me",
    '{"password":"§"}',
    'connect(user="root", passwd="§")',
    "<password>§</password>",
    "Server=db;User Id=sa;Password=§;",
    "postgres://app:§@db:5432/app",
    "redis://:§@localhost",
    "machine git.example login me password §",
    "requirepass §",
    "docker login --password § -u me",
    "mysql -uroot -p§ app",
    "sshpass -p '§' ssh box",
    "redis-cli -h db -a § ping",
    "curl -s -u admin:§ localhost",
    "curl --user admin:'§' localhost",
    "CREATE USER a IDENTIFIED BY '§';",
    "ALTER ROLE a WITH PASSWORD '§';",
    "the password is §.",
    "数据库密码：§，端口 3306",
    "密码§",
    "- **密码**：§",
    "- **密码：** §",
    'config.setPassword("§");',
    "echo '§' | sudo -S apt update",
    'echo -n "§" | docker login -u me --password-stdin',
    "root:§@tcp(127.0.0.1:3306)/db",
    'requests.get(url, auth=("me", "§"))',
    "password: >-\n  §",
    "zip -r -P § a.zip folder",
    'psk="§"',
    "A temporary password is generated for root@localhost: §",
]
PLAIN_WORDS = [
    ("POSTGRES_PASSWORD=§\n", "swordfish"),
    ("  POSTGRES_PASSWORD: §\n", "swordfish"),
    ('password = "§"', "swordfish"),
    ("password: §", "swordfish"),
    ("password: §", "19900101"),
    ("JWT_SECRET=§", "swordfishsoup"),
    ("JWT_SECRET=§", "blue-horse-42"),
    ('MAIL_PASSWORD="§"', "abcd efgh ijkl mnop"),
    ("邮箱授权码：§", "qzkvbhwmtrxpdgca"),
    ("amqp://app:§@mq", "swordfish"),
]
# A quote or another script, early, late and at either end.
UNUSUAL_PASSWORDS = ["hunter22'x9", "it's-m3-ok", 'hunter22"x9', 'h"unter22', "hunter22`x9", "hunter22,x9", "pä55wört"]
UNUSUAL_PASSWORDS += ["hunter22小明", "zs张三@1990", "hunter22🔑x", "Пароль2024!x", "hunter22！x9"]
WHOLE_VALUES = [
    ('password = "§"', r"hunter22\", x9"),
    ('password = "§"', r"hunter22\""),
    ('password = "§", user = "me"', "hunter22'"),
    ('password = "§"', "'hunter22"),
    ('password = "§"', "hunter22 小明，你好"),
    ('{"password": "§", "user": "张三"}', "我爱北京天安门"),
    ("password = '§'; // it's old", r"hunter\'22"),
    ("password = '§'", 'hunter22", x9'),
    ("password = '§'", 'hunter22"}:x9'),
    ("CREATE USER a IDENTIFIED BY '§';", "it''s-hunter22"),
    ("export DB_PASSWORD='§' X='1'", r"it'\''s;22"),
    ("export DB_PASSWORD='§' X='1'", """it'"'"'s;22"""),
    ("sshpass -p '§' ssh box", "a;b|c) d9"),
    ("curl -u 'me:§' localhost", "hunter22;x|9"),
    ("DB_PASSWORD=§\nDB_HOST=db", "a;b<c}d,e9"),
    ("DB_PASSWORD=§\nDB_HOST=db", "我爱北京天安门"),
    ("DB_PASSWORD=§\nDB_HOST=db", "hunter22登录"),
    ("DB_PASSWORD=§\nDB_HOST=db", r"hunter22\bx\users"),
    ("password: §\nuser: me", "pässwört"),
    ("DB_PASSWORD=§", "密码123"),
    ("密码§", "123456"),
    ("把密码改成§吧", "小明1990"),
    ("JWT_SECRET=§", "blue'horse-42"),
    ("密码是“§”，别外传", "hunter22"),
    ("密码是§然后登录服务器", "hunter22小明"),
    ("密码是§请帮我看看", "hunter22"),
    ("密码是§看看日志里面有什么问题再说", "hunter22"),
    ("密钥是§别外传", TOKENS[0]),
    ("用`password=§`试一下", "hunter22"),
    ("run('DB_PASSWORD=§').wait()", "hunter22"),
    ("env = ['DB_PASSWORD=§','X=1']", "hunter22"),
    ('<a href="/?password=§">link</a>', "hunter22"),
    ("Password=§;Server=db", "hunter22'x9"),
    ("echo §|sudo -S true", "hunter22'x9"),
    ("echo 'password=\"§' | wc", "hunter22"),
]
PLANTED = [
    *((form, value) for form in TOKEN_FORMS for value in TOKENS if not ("hook" in form and "=" in value)),
    *((form, value) for form in PASSWORD_FORMS for value in PASSWORDS),
    *((form, value) for form in PASSWORD_FORMS for value in UNUSUAL_PASSWORDS),
    *((form, "小明hunter22") for form in PASSWORD_FORMS if not form.endswith(("password §", "pass §", "密码§"))),
    *PLAIN_WORDS,
    *WHOLE_VALUES,
]
ESCAPES = {
    "json": lambda text: json.dumps({"output": text, "status": 0}, ensure_ascii=False, separators=(",", ":")),
    "ascii json": lambda text: json.dumps({"output": text, "status": 0}),
    "go json": lambda text: json.dumps([text]).replace("&", r"\u0026").replace("<", r"\u003c").replace(">", r"\u003e"),
    "json in json": lambda text: json.dumps([json.dumps({"output": text}), "other"]),
}
HARMLESS = """
api_key = os.environ["OPENAI_API_KEY"]
password = getpass.getpass()
connect(user=user, password=password)
connect(password=pw2, host=host)
self.password = new_password
password: str | None = None
password: string;
password: SecretStr
token: Uint8Array
const token = await getAccessToken2FromCache();
apiKey: process.env.API_KEY,
secret = base64.b64decode(encoded)
export API_KEY=$OTHER_KEY
DB_PASSWORD=${DB_PASSWORD:-}
token: ${{ secrets.GITHUB_TOKEN }}
password: "{{ vault_db_password }}"
API_KEY=<your-api-key>
API_KEY=your_api_key_here
PASSWORD=********
DB_PASSWORD=
PWD=/home/me/project1
PASSWORD_FILE=/run/secrets/db
private_key: ~/.ssh/id_ed25519
"password": "Enter your password"
"password": "Password"
password: required
Authorization: Bearer $TOKEN
Authorization: Bearer YOUR_ACCESS_TOKEN
Basic authentication is simple
postgres://user:password@localhost/db
postgres://{user}:{password}@{host}/db
ssh://git@github.com:22/a/b.git
http://localhost:8080/@vite/client
mysql -u root -p database1
ssh -p2222 box && mkdir -p build2
docker run -u 1000:1000 image
"max_tokens": 4096, "token": 1234567890123456789012
"prompt_cache_key": "0199a213-81c0-7800-8aa1-bbab2a035a53"
"key": "0199a213-81c0-7800-8aa1-bbab2a035a53"
"nextPageToken": "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA"
["token", "0199a213-81c0-7800-8aa1-bbab2a035a53"]
STORAGE_KEY = "app.settings.v2"
the tests pass: 12 of 12
PASS tests/unit/a1.test.js
--- PASS: TestBase64 (0.00s)
the password is incorrect
the password is SHA-256 hashed
密码使用 bcrypt 加密
cache key 是 0199a213-81c0-7800-8aa1-bbab2a035a53
授权码是 OAuth2 的一种模式
getpass("Password: ")
getToken("access")
password || "unknown"
echo "$PASSWORD" | sudo -S true
unzip -p archive1.zip
user:password@tcp(localhost:3306)/db
"password": "请输入密码"
password: '密码长度为6到20位',
"password": "Contraseña"
"password": "Пароль"
password: "••••••••"
DB_PASSWORD=你的密码
DB_PASSWORD=数据库密码
mysql://用户名:密码@localhost/db
用mysql -uroot -p登录
:param password: 登录凭证
密码：至少8位
密码是用sha256算的
密码是2023年设置的
密码为空时返回401
密码字段是varchar255
sql = "password='"+pw+"'"
password=row['pw1']
password=f"{prefix}1"
{password:e,a1:2}
DB_PASSWORD=$X;ls1
""".strip().split("\n")


def test_each_form_is_masked_and_nothing_around_it():
    wrong = []
    for form, value in PLANTED:
        text = form.replace("§", value)
        if [text[start:end] for _, start, end in secrets.find(text)] != [value]:
            wrong.append(secrets.mask(text)[0])
    assert wrong == []


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_a_raw_record_is_masked_like_the_text_in_it(escape):
    texts = [f"before\n{form.replace('§', value)}\nafter" for form, value in PLANTED] + HARMLESS
    assert [text for text in texts if secrets.mask(escape(text))[0] != escape(secrets.mask(text)[0])] == []


@pytest.mark.parametrize("before", ["配置如下：\n", "see\r\n", "a\n\n", "- ", "\t", "> ", "(", "[", "见上.", "（"])
def test_a_form_is_masked_wherever_its_line_begins(before):
    planted = [form.replace("§", TOKENS[0]) for form in TOKEN_FORMS + PASSWORD_FORMS]
    assert [text for text in planted if TOKENS[0] in secrets.mask(before + text)[0]] == []


def test_a_value_that_runs_into_the_next_name_hides_no_credential():
    assert TOKENS[0] not in secrets.mask(f"密码hunter22密钥是 {TOKENS[0]}")[0]


def test_what_only_names_a_secret_is_left():
    assert [secrets.mask(text)[0] for text in HARMLESS if secrets.mask(text)[1]] == []


def jumbles(count):
    """Halves of forms, joined in ways that nobody planned for."""
    chance = random.Random(3)
    halves = [half for form in TOKEN_FORMS + PASSWORD_FORMS for half in form.split("§")]
    keys = ["sk-" + some(32), "ghp_" + some(36), "-----BEGIN PRIVATE KEY-----", some(64), "[masked private-key]"]
    kinds = [
        halves,
        halves,
        TOKENS + PASSWORDS + UNUSUAL_PASSWORDS,
        keys,
        [*"\"'\\\n\t ,:=]}中🔑", "password", "token"],
    ]
    for _ in range(count):
        yield "".join(chance.choice(chance.choice(kinds)) for _ in range(chance.randint(1, 7)))


def test_masking_twice_or_after_the_shapes_alone_changes_nothing():
    """Released versions masked only shapes, and their copies are compared with the originals."""
    for text in jumbles(5000):
        masked, _ = secrets.mask(text)
        assert secrets.mask(masked) == (masked, 0), text
        assert secrets.mask(secrets._replaced(text, shapes.find(text, shapes.WORDS)))[0] == masked, text
        assert secrets._replaced(text, list(secrets.find(text))) == masked, text


def test_no_scan_that_finds_something_is_ruled_out():
    for jumble in jumbles(3000):
        for text in (
            jumble,
            jumble.upper(),
            json.dumps(jumble),
            jumble.replace(" ", "\udc80"),
            "é".join(jumble.split()),
        ):
            scans = secrets._prefilter.scans_for(text)
            assert shapes.find(text, scans) == shapes.find(text, shapes.WORDS), text
            assert context.find(text, scans) == context.find(text, context.WORDS), text


def test_json_keeps_its_structure():
    texts = jumbles(6000)
    for number, (first, second, third) in enumerate(zip(texts, texts, texts, strict=True)):
        record = {f" {first}": [second, 12345678, third], "password": 12345678, "inner": json.dumps([first, second])}
        masked = json.loads(secrets.mask(json.dumps(record, separators=(",", ":") if number % 2 else None))[0])
        items, password, inner = masked.values()
        assert (len(items), password, len(json.loads(inner))) == (3, 12345678, 2)
