# Generated from dshd.api by scripts/generate-cli-types. Do not edit.
from collections.abc import Callable, Sequence
from typing import Any, Literal, NotRequired, Protocol, TypedDict, overload

OnEvent = Callable[[dict[str, Any]], None] | None

class ApiRecord(TypedDict): ...

class ArchiveDetails(TypedDict):
    tool: str
    id: str
    title: str
    cwd: str
    isLive: bool
    versions: Sequence[ArchiveVersion]
    sideFiles: int
    subagents: int
    bytes: int
    record: str

class ArchiveForgotten(TypedDict):
    dryRun: bool
    conversation: ArchiveDetails

class ArchiveRan(TypedDict):
    saved: int
    addedBytes: int
    failed: Sequence[ArchiveTrouble]

class ArchiveStatus(TypedDict):
    on: bool
    path: str
    conversations: int
    tools: dict[str, int]
    onlyArchived: int
    unsaved: int
    bytes: int
    verified: bool
    damaged: Sequence[ArchiveTrouble]
    failed: Sequence[ArchiveTrouble]

class ArchiveTrouble(TypedDict):
    tool: str
    id: str
    error: PlanMessage

class ArchiveVersion(TypedDict):
    number: int
    size: int
    modifiedAt: int
    isCurrent: bool

class CatalogCall(TypedDict):
    id: str
    name: str
    arguments: str

class CatalogChoice(TypedDict):
    conversation: CatalogCopy
    copies: Sequence[CatalogCopy]
    warnings: Sequence[PlanMessage]

class CatalogCopy(TypedDict):
    tool: str
    id: str
    title: str
    cwd: str
    updatedAt: int
    resume: str
    ref: str
    lastPrompt: str
    isOriginal: bool
    archived: bool
    missingTurns: int
    extraTurns: int
    madeWithout: Sequence[str]

class CatalogEncoded(TypedDict):
    json: str
    warnings: Sequence[PlanMessage]

class CatalogEntry(TypedDict):
    kind: Literal["compaction", "note", "prompt", "reply", "result"]
    text: str
    time: int
    images: NotRequired[Sequence[CatalogPicture]]
    reasoning: NotRequired[str]
    calls: NotRequired[Sequence[CatalogCall]]
    model: NotRequired[str]
    callId: NotRequired[str]
    name: NotRequired[str]
    isError: NotRequired[bool]
    byDshd: NotRequired[str]

class CatalogGeneration(TypedDict):
    generation: str

class CatalogHit(TypedDict):
    passage: int
    entry: int

class CatalogPart(TypedDict):
    turnsBefore: int
    checksum: int

class CatalogPassage(TypedDict):
    choice: CatalogChoice
    number: int
    entries: Sequence[CatalogEntry]
    parts: Sequence[CatalogPart]
    turns: int
    hits: Sequence[CatalogHit]
    masked: int
    losses: dict[str, int]

class CatalogPicture(TypedDict):
    mediaType: str
    size: int
    data: NotRequired[str]

class CatalogProject(TypedDict):
    path: str
    conversations: int

class CatalogProjects(TypedDict):
    projects: Sequence[CatalogProject]

class CatalogRow(TypedDict):
    tool: str
    id: str
    ref: str
    title: str
    cwd: str
    updatedAt: int
    copies: Sequence[ConversationRef]
    forks: Sequence[ConversationRef]
    archived: bool
    project: str
    lastPrompt: str
    snippet: NotRequired[str]
    foundIn: NotRequired[str]

class CatalogRows(TypedDict):
    conversations: Sequence[CatalogRow]
    total: int | None
    next: int | None
    warnings: Sequence[PlanMessage]

class CatalogTranscript(TypedDict):
    conversation: CatalogCopy
    copies: Sequence[CatalogCopy]
    entries: Sequence[CatalogEntry]
    masked: int
    next: int | None
    warnings: Sequence[PlanMessage]

class ConfigSyncTable(TypedDict):
    values: dict[str, Any]
    defaults: dict[str, Any]

class ConversationRef(TypedDict):
    tool: str
    id: str

class DaemonHello(TypedDict):
    version: str
    build: str
    pid: int
    busy: bool
    standing: Sequence[PlanMessage]

class DoctorDiagnosis(TypedDict):
    version: str
    system: str
    tools: Sequence[DoctorToolState]
    findings: Sequence[DoctorFinding]

class DoctorFinding(TypedDict):
    code: str
    level: Literal["note", "problem", "warning"]
    area: str
    path: str | None
    facts: dict[str, str | int]
    fix: str

class DoctorToolState(TypedDict):
    tool: str
    installed: bool
    version: str | None
    tested: str | None
    conversations: int

class JobsJobId(TypedDict):
    jobId: str

class JobsReport(TypedDict):
    dryRun: bool
    startedAt: int
    finishedAt: int | None
    jobId: str
    kind: str
    state: Literal["cancelled", "done", "failed", "needs-attention", "planned", "running", "undone"]
    remaining: int
    items: Sequence[PlanItem]
    warnings: Sequence[str]
    warningCodes: Sequence[PlanMessage]
    notices: Sequence[PlanMessage]
    failure: PlanMessage | None
    left: Sequence[str]
    laterJobs: Sequence[str]
    quarantine: str | None
    backup: str | None
    selected: Sequence[str] | None
    undoing: bool

class JobsStarted(TypedDict):
    jobId: str

class JobsSummaries(TypedDict):
    jobs: Sequence[JobsSummary]
    total: int

class JobsSummary(TypedDict):
    jobId: str
    kind: str
    state: Literal["cancelled", "done", "failed", "needs-attention", "planned", "running", "undone"]
    startedAt: int
    finishedAt: int | None
    counts: dict[str, int]
    target: str | None
    progress: PlanProgress | None
    sources: Sequence[str]
    title: str | None
    undone: int
    undoing: bool

class MigrateBackup(TypedDict):
    path: str
    size: int
    modifiedAt: int
    form: Literal["encrypted", "legacy", "plain"]

class MigrateBackups(TypedDict):
    backups: Sequence[MigrateBackup]
    searched: Sequence[str]

class PanelFolder(TypedDict):
    path: str
    parent: str | None
    entries: Sequence[PanelFolderEntry]
    total: int
    isFile: bool

class PanelFolderEntry(TypedDict):
    name: str
    path: str
    size: int | None

class PanelOpened(TypedDict):
    url: str

class PlanFork(TypedDict):
    tool: str
    id: str
    turns: int

class PlanHandoff(TypedDict):
    stopped: Literal["error", "finished", "interrupted", "quota"]
    hasGoal: NotRequired[bool]
    hasPlan: NotRequired[bool]
    openTodos: NotRequired[int]
    changedFiles: NotRequired[int]
    ruleFiles: NotRequired[Sequence[str]]
    shortenedRuleFiles: NotRequired[Sequence[str]]
    withheldRuleFiles: NotRequired[Sequence[str]]
    nonUtf8RuleFiles: NotRequired[Sequence[str]]
    missingSkills: NotRequired[Sequence[str]]
    missingMcpServers: NotRequired[Sequence[str]]

class PlanItem(TypedDict):
    sourceId: str
    source: str
    target: str
    status: Literal["failed", "planned", "skipped", "written"]
    messageCount: int
    losses: dict[str, int]
    destination: NotRequired[str]
    targetId: NotRequired[str]
    title: NotRequired[str]
    cwd: NotRequired[str]
    estimatedTokens: NotRequired[int]
    reason: NotRequired[str]
    facts: NotRequired[dict[str, str | int]]
    warning: NotRequired[str]
    change: NotRequired[Literal["continued", "diverged", "extended", "new"]]
    resume: NotRequired[str]
    sourceUpdatedAt: NotRequired[int]
    lastPrompt: NotRequired[str]
    forks: NotRequired[Sequence[PlanFork]]
    waitingTurns: NotRequired[int]
    handoff: NotRequired[PlanHandoff]
    preset: NotRequired[str]
    targetPreset: NotRequired[str]
    parentId: NotRequired[str]
    sourceCwd: NotRequired[str]

class PlanMessage(TypedDict):
    code: str
    facts: dict[str, str | int]

class PlanProgress(TypedDict):
    phase: str
    done: int
    total: int

class RemoteAnswer(TypedDict):
    file: str

class RemotePacked(TypedDict):
    path: str
    size: int
    tool: str
    id: str
    title: str
    messageCount: int
    losses: dict[str, int]
    warnings: Sequence[PlanMessage]

class SyncConflict(TypedDict):
    path: str
    reason: str
    copy: str

class SyncFindings(TypedDict):
    problems: Sequence[PlanMessage]

class SyncHeld(TypedDict):
    path: str
    reason: str
    side: Literal["local", "peer"]
    keys: Sequence[SyncKeyPlace]
    version: str
    commit: str

class SyncKeyPlace(TypedDict):
    line: int
    kind: str

class SyncLog(TypedDict):
    path: str
    lines: Sequence[str]

class SyncNextRun(TypedDict):
    trigger: Literal["heal", "interval", "manual", "retry", "startup"]
    at: int

class SyncPhase(TypedDict):
    name: str
    ok: bool
    durationMs: int
    skipped: NotRequired[bool]
    committed: NotRequired[bool]
    retried: NotRequired[bool]
    head: NotRequired[str]
    dirty: NotRequired[bool]
    exitCode: NotRequired[int]
    timedOut: NotRequired[bool]
    phase: NotRequired[str]
    detail: NotRequired[str]
    failure: NotRequired[PlanMessage]

class SyncRepo(TypedDict):
    path: str
    branch: NotRequired[str]
    head: NotRequired[str]
    dirty: NotRequired[bool]
    ahead: NotRequired[int]
    behind: NotRequired[int]
    remote: NotRequired[str]
    error: NotRequired[str]
    failure: NotRequired[PlanMessage]

class SyncRun(TypedDict):
    ok: bool
    phases: Sequence[SyncPhase]
    head: str
    trigger: str
    at: str
    conflicts: Sequence[SyncConflict]
    heldBack: Sequence[SyncHeld]
    keptBack: Sequence[SyncHeld]
    locked: bool
    failure: PlanMessage | None
    confirmedBy: str
    peerIsOurs: bool | None
    peerHasShell: bool | None

class SyncSetupReport(TypedDict):
    dryRun: bool
    fingerprint: str | None
    settings: dict[str, Any]
    steps: Sequence[PlanMessage]
    run: SyncRun | None

class SyncSide(TypedDict):
    text: str | None
    size: int
    cut: bool

class SyncSides(TypedDict):
    conflict: SyncConflict
    local: SyncSide | None
    other: SyncSide | None
    version: str

class SyncStatus(TypedDict):
    ok: bool
    configured: bool
    repo: SyncRepo
    lastRun: SyncRun | None
    running: bool
    enabled: bool
    mode: str
    peerConfigured: bool
    logFile: str
    nextRun: SyncNextRun | None
    conflicts: Sequence[SyncConflict]
    heldBack: Sequence[SyncHeld]
    keptBack: Sequence[SyncHeld]
    stashes: Sequence[str]
    problem: PlanMessage | None
    notices: Sequence[PlanMessage]
    settings: dict[str, Any]

class Call(Protocol):
    @overload
    def __call__(
        self, method: Literal["archive.details"], params: object = None, on_event: OnEvent = None
    ) -> ArchiveDetails: ...
    @overload
    def __call__(
        self, method: Literal["archive.forget"], params: object = None, on_event: OnEvent = None
    ) -> ArchiveForgotten: ...
    @overload
    def __call__(
        self,
        method: Literal[
            "archive.restore",
            "connect.start",
            "jobs.apply",
            "migrate.start",
            "relocate.start",
            "remote.pull",
            "remote.push",
            "remote.receive",
            "remote.unpack",
            "transfer.addWaiting",
            "transfer.start",
        ],
        params: object = None,
        on_event: OnEvent = None,
    ) -> JobsStarted: ...
    @overload
    def __call__(
        self, method: Literal["archive.run", "archive.switch"], params: object = None, on_event: OnEvent = None
    ) -> ArchiveRan: ...
    @overload
    def __call__(
        self, method: Literal["archive.status"], params: object = None, on_event: OnEvent = None
    ) -> ArchiveStatus: ...
    @overload
    def __call__(
        self, method: Literal["catalog.choose"], params: object = None, on_event: OnEvent = None
    ) -> CatalogChoice: ...
    @overload
    def __call__(
        self, method: Literal["catalog.generation"], params: object = None, on_event: OnEvent = None
    ) -> CatalogGeneration: ...
    @overload
    def __call__(
        self,
        method: Literal["catalog.list", "catalog.search", "remote.list", "remote.search"],
        params: object = None,
        on_event: OnEvent = None,
    ) -> CatalogRows: ...
    @overload
    def __call__(
        self, method: Literal["catalog.listEncoded"], params: object = None, on_event: OnEvent = None
    ) -> CatalogEncoded: ...
    @overload
    def __call__(
        self, method: Literal["catalog.passage"], params: object = None, on_event: OnEvent = None
    ) -> CatalogPassage: ...
    @overload
    def __call__(
        self, method: Literal["catalog.projects"], params: object = None, on_event: OnEvent = None
    ) -> CatalogProjects: ...
    @overload
    def __call__(
        self, method: Literal["catalog.read", "catalog.stream"], params: object = None, on_event: OnEvent = None
    ) -> CatalogTranscript: ...
    @overload
    def __call__(
        self,
        method: Literal[
            "catalog.refresh",
            "config.update",
            "engine.started",
            "engine.stopped",
            "events.subscribe",
            "panel.prefer",
            "start",
            "stop",
        ],
        params: object = None,
        on_event: OnEvent = None,
    ) -> ApiRecord: ...
    @overload
    def __call__(
        self, method: Literal["config.syncTable"], params: object = None, on_event: OnEvent = None
    ) -> ConfigSyncTable: ...
    @overload
    def __call__(
        self, method: Literal["doctor.examine"], params: object = None, on_event: OnEvent = None
    ) -> DoctorDiagnosis: ...
    @overload
    def __call__(self, method: Literal["hello"], params: object = None, on_event: OnEvent = None) -> DaemonHello: ...
    @overload
    def __call__(
        self,
        method: Literal["jobs.cancel", "jobs.purge", "jobs.show", "jobs.undo", "jobs.watch"],
        params: object = None,
        on_event: OnEvent = None,
    ) -> JobsReport: ...
    @overload
    def __call__(
        self, method: Literal["jobs.list"], params: object = None, on_event: OnEvent = None
    ) -> JobsSummaries: ...
    @overload
    def __call__(
        self, method: Literal["jobs.select"], params: object = None, on_event: OnEvent = None
    ) -> JobsJobId: ...
    @overload
    def __call__(
        self, method: Literal["migrate.scan"], params: object = None, on_event: OnEvent = None
    ) -> MigrateBackups: ...
    @overload
    def __call__(
        self, method: Literal["panel.browse"], params: object = None, on_event: OnEvent = None
    ) -> PanelFolder: ...
    @overload
    def __call__(
        self, method: Literal["panel.open"], params: object = None, on_event: OnEvent = None
    ) -> PanelOpened: ...
    @overload
    def __call__(
        self, method: Literal["remote.answer"], params: object = None, on_event: OnEvent = None
    ) -> RemoteAnswer: ...
    @overload
    def __call__(
        self, method: Literal["remote.pack"], params: object = None, on_event: OnEvent = None
    ) -> RemotePacked: ...
    @overload
    def __call__(
        self, method: Literal["sync.allow", "sync.keep", "sync.run"], params: object = None, on_event: OnEvent = None
    ) -> SyncRun: ...
    @overload
    def __call__(
        self, method: Literal["sync.check"], params: object = None, on_event: OnEvent = None
    ) -> SyncFindings: ...
    @overload
    def __call__(self, method: Literal["sync.log"], params: object = None, on_event: OnEvent = None) -> SyncLog: ...
    @overload
    def __call__(
        self, method: Literal["sync.resolve", "sync.status"], params: object = None, on_event: OnEvent = None
    ) -> SyncStatus: ...
    @overload
    def __call__(
        self, method: Literal["sync.setup"], params: object = None, on_event: OnEvent = None
    ) -> SyncSetupReport: ...
    @overload
    def __call__(self, method: Literal["sync.sides"], params: object = None, on_event: OnEvent = None) -> SyncSides: ...
    @overload
    def __call__(self, method: str, params: object = None, on_event: OnEvent = None) -> Any: ...
