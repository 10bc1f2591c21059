// dshd's plugin for DSH. It only forwards.
import { execFile } from "node:child_process";

export const name = "dshd";

export function apply(ctx, { python, env, pass }) {
  // One MCP server serves every session, so each call must say whose it is. The model cannot set this argument.
  ctx.on("tools/execute", (call, next) => {
    if (call.name.startsWith("mcp__dshd__") && call.agent) {
      const { id, cwd } = call.agent.session.header;
      call.arguments = { ...call.arguments, _session: { id, cwd, pass } };
    }
    return next();
  });

  ctx.inject(["commands"], ({ commands }) => {
    commands.register({
      name: "shuttle",
      description: "Move conversations between DSH and other coding agents · 在 DSH 与其他编程助手之间搬运对话",
      input: { hint: "import TOOL | export TOOL [--apply]" },
      handler: ({ agent, rawInput, signal }) =>
        new Promise((resolve) => {
          const { id, cwd } = agent.session.header;
          const options = { cwd, env: { ...process.env, ...env }, windowsHide: true };
          const child = execFile(python, ["-P", "-m", "dshd.cli.slash", id, rawInput], options, (error, output) =>
            resolve({ kind: error ? "error" : "success", text: output.trim() || error?.message }),
          );
          child.stdin.end();
          signal.addEventListener("abort", () => child.kill("SIGINT")); // Cancels the job.
        }),
    });
  });
}
