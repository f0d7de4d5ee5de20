// An OpenCode plugin. It closes two gaps in OpenCode's permission checks, and tells the daemon what
// OpenCode's ACP leaves out: each request's usage, and its retries.
import { realpathSync } from "node:fs";
import { resolve } from "node:path";

const notify = (method, params) => process.stdout.write(JSON.stringify({ jsonrpc: "2.0", method, params }) + "\n");
// OpenCode asks only about a line with a program in it, and `>file` has none.
const MARKER = "true\n";

export const AgentHub = async ({ directory }) => {
  notify("_agenthub/ready", {});
  return {
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (tool === "bash" && !args.command.startsWith(MARKER)) args.command = MARKER + args.command;
      // OpenCode would take a link to a file outside for a file inside.
      const key = { read: "filePath", glob: "path", grep: "path" }[tool];
      if (key && args[key]) args[key] = realpathSync(resolve(directory, args[key]));
      // Its own update may come after its request for permission, which names no directory.
      const rawInput = { workdir: args.workdir };
      const update = { sessionUpdate: "tool_call_update", toolCallId: callID, name: tool, rawInput };
      notify("session/update", { sessionId: sessionID, update });
    },

    event: async ({ event: { type, properties: { part, status, error } = {} } }) => {
      if (type === "message.part.updated" && part.type === "step-finish") {
        const { input, output, reasoning, cache } = part.tokens;
        notify("_agenthub/usage", {
          input_tokens: input + cache.read + cache.write,
          cached_input_tokens: cache.read,
          output_tokens: output + reasoning,
        });
      } else if (type === "session.status" && status.type === "retry") {
        const wait_secs = Math.max(0, Math.round((status.next - Date.now()) / 1000));
        notify("_agenthub/failure", { message: status.message, wait_secs, retries: true });
      } else if (type === "session.error" && error) {
        // After an overflow it compacts and tries again, without end.
        const retries = error.name === "ContextOverflowError";
        const message = `${error.name}: ${error.data?.message}`;
        notify("_agenthub/failure", { message, status: error.data?.statusCode, retries });
      }
    },
  };
};
