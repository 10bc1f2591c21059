"""Seeded code, logs and prose that compress about as well as real ones."""

import base64
import math
import random
from collections.abc import Callable
from itertools import accumulate

MIB = 1 << 20
COMMON_WORDS = (
    "the to a of and is in that it for this with not on be we so but if as when should can will "
    "file test value error path name data config session result request user event index cache "
    "read write parse load save check build run open close update return missing first now"
)
SYLLABLES = "ba co de fi gu ha jo ke li mo nu pa re si to ur ve wa ex in on er st ch an or"
HANZI = (
    "的一是在不了有和这中为上个我以要时来用们到作于出就分对成会可发动同工也能下过子说产种面"
    "方后多定行法所得经之进着等部度里如化高自理起小现实加量都两体制机当使点从业本去把性好应"
    "开它合还因由其些然前外文件测试错误配置会话请求修改函数返回缓存读写检查运行更新数据接口"
)
CODE_LINES = (
    "def {0}(self, {1}: str, {2}: int = {n}) -> {T}:",
    "    {0} = self.{1}({2}, timeout={n})",
    "    if {0} is None or not {1}.{2}:",
    '        raise {T}Error(f"{w}: {{{0}!r}}")',
    "    for {0} in {1}.{2}():",
    '        {0}["{1}"] = {2}',
    "    return {T}({0}={1}, {2}={2})",
    "    # {w}",
    "class {T}:",
    "from .{0} import {T}, {1}",
    "    assert {0}.{1} == {n}",
    "\tconst {0} = await {1}.{2}({{ id: {n} }});",
    "",
    "",
)
LOG_LINES = (
    "2026-06-01T09:{t} INFO  [{0}] {w} id={x}",
    "2026-06-01T09:{t} DEBUG [{0}] {1}={n} {2}={x}",
    "tests/test_{0}.py::test_{1}_{2} \x1b[32mPASSED\x1b[0m [{n}%]",
    "src/{0}/{1}.py:{n}:    {2} = {T}({1})",
    '  File "/srv/app/{0}/{1}.py", line {n}, in {2}',
    "-rw-r--r-- 1 dev dev {n} Jun  1 09:{t} {0}_{1}.py",
)


class Pool:
    """Lines of one kind of text, from which callers cut runs of a wanted size."""

    def __init__(self, rng: random.Random, more: Callable[[], list[str]], size: int) -> None:
        self.rng = rng
        self.lines: list[str] = []
        total = 0
        while total < size:
            block = more()
            self.lines += block
            total += sum(map(len, block)) + len(block)
        self.mean = total / len(self.lines)

    def cut(self, size: int) -> str:
        count = min(len(self.lines), max(1, round(size / self.mean)))
        start = self.rng.randrange(len(self.lines) - count + 1)
        return "\n".join(self.lines[start : start + count]).strip("\n") or "ok"


class Texts:
    """Code, logs, English and Chinese. Names recur within a block, as they do within a file."""

    def __init__(self, rng: random.Random, corpus_bytes: int) -> None:
        self.rng = rng
        rare = ["".join(rng.choices(SYLLABLES.split(), k=rng.randint(2, 4))) for _ in range(4000)]
        self.words = COMMON_WORDS.split() + rare
        self.terms = ["".join(rng.choices(HANZI, k=2)) for _ in self.words]
        self.zipf = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))
        # A large corpus needs pools wider than zstd's window, or it compresses too well.
        size = min(6 * MIB, max(MIB // 8, corpus_bytes // 8))
        self.code = Pool(rng, lambda: self.block(CODE_LINES, comments=40), size)
        self.logs = Pool(rng, lambda: self.block(LOG_LINES, comments=6), size)
        self.english = Pool(rng, lambda: [self.sentence() + "."], size // 2)
        self.chinese = Pool(rng, lambda: [self.chinese_sentence()], size // 8)

    def pick(self, source: list[str], count: int) -> list[str]:
        return self.rng.choices(source, cum_weights=self.zipf, k=count)

    def sentence(self) -> str:
        return " ".join(self.pick(self.words, self.rng.randint(5, 16))).capitalize()

    def chinese_sentence(self) -> str:
        clauses = ("".join(self.pick(self.terms, self.rng.randint(3, 7))) for _ in range(2))
        return "，".join(clauses) + self.rng.choice(["。"] * 15 + ["？", " ✅", " 🎉"])

    def block(self, templates: tuple[str, ...], comments: int) -> list[str]:
        rng = self.rng
        names = ["_".join(self.pick(self.words, rng.randint(1, 2))) for _ in range(24)]
        notes = [self.chinese_sentence() if rng.random() < 0.1 else self.sentence() for _ in range(comments)]
        return [
            template.format(
                *rng.choices(names, k=3),
                T=names[i % 5].title().replace("_", ""),
                n=rng.getrandbits(7),
                x=f"{rng.getrandbits(24):06x}",
                t=f"{i // 60:02}:{i % 60:02}",
                w=notes[i % comments],
            )
            for i, template in enumerate(rng.choices(templates, k=300))
        ]

    def size(self, median: int, sigma: float, limit: int) -> int:
        return min(limit, int(self.rng.lognormvariate(math.log(median), sigma)))

    def prose(self, median: int) -> str:
        size = self.size(median, 1.0, 20_000)
        return self.chinese.cut(size // 2) if self.rng.random() < 0.3 else self.english.cut(size)

    def name(self) -> str:
        return self.rng.choice(self.words)

    def opaque(self, size: int) -> str:
        return base64.b64encode(self.rng.randbytes(size)).decode()
