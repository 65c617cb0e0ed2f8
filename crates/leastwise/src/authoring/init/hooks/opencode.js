// Written by `leastwise init`. It hands each event to Leastwise, and a throw blocks the call.
import { spawn } from "node:child_process";

const [PROGRAM, ...WORDS] = HOOK_COMMAND;

function ask(event) {
  return new Promise((resolve, reject) => {
    const fail = (cause) =>
      reject(new Error(`Leastwise can't check this, so it is blocked: ${cause}`));
    const hook = spawn(PROGRAM, WORDS);
    let [output, errors] = ["", ""];
    hook.stdout.setEncoding("utf8").on("data", (text) => (output += text));
    hook.stderr.setEncoding("utf8").on("data", (text) => (errors += text));
    hook.on("error", fail).on("close", (status) => {
      try {
        if (status !== 0) return fail(errors || `its hook ended with ${status}`);
        const answer = JSON.parse(output);
        "deny" in answer ? reject(new Error(answer.deny)) : resolve(answer);
      } catch (error) {
        fail(error);
      }
    });
    hook.stdin.on("error", () => {}).end(JSON.stringify(event));
  });
}

// opencode goes on without a plugin that throws as it loads, so nothing here can.
export const Leastwise = async ({ client, directory }) => {
  const sessions = new Map();
  // By session: the arguments of a slash command, whose template the user didn't type.
  const commands = new Map();
  // The subagents that have acted since their parents last heard from them.
  const unreported = new Set();

  async function session(id) {
    if (!sessions.has(id)) {
      const { data } = await client.session.get({ path: { id }, throwOnError: true });
      sessions.set(id, { id, parentID: data.parentID, agent: data.agent });
    }
    return sessions.get(id);
  }

  async function tell(event, id, details) {
    let root = await session(id);
    while (root.parentID) root = await session(root.parentID);
    if (root.id !== id && event !== "stop") unreported.add(id);
    return ask({ event, root: root.id, session: sessions.get(id), folder: directory, ...details });
  }

  async function report(id, result) {
    await tell("stop", id, { result });
    unreported.delete(id);
  }

  return {
    // Its own search opens excepted files too. Without it, the model searches in the shell.
    async config(config) {
      const given = config.permission ?? {};
      const rules = typeof given === "string" ? { "*": given } : given;
      if (!("grep" in rules)) config.permission = { ...rules, grep: "deny" };
    },

    async "command.execute.before"(command) {
      commands.set(command.sessionID, command.arguments);
    },

    async "chat.message"({ sessionID }, { parts }) {
      const own = parts.filter((part) => part.type === "text" && !part.synthetic);
      const typed = commands.get(sessionID) ?? own.map((part) => part.text).join("\n");
      commands.delete(sessionID);
      const isTask = Boolean((await session(sessionID)).parentID);
      // For `@name` in a task, opencode attaches that file with no call of a tool.
      if (isTask) parts.splice(0, parts.length, ...own);
      await tell(isTask || !typed ? "start" : "prompt", sessionID, isTask ? {} : { typed });
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      // A subagent that failed, or runs in the background, is heard with no event for it.
      for (const id of [...unreported]) {
        if (sessions.get(id).parentID === sessionID) await report(id, null);
      }
      // opencode would take any session's id, and the task would pass there for the user's words.
      if (tool === "task" && args.task_id) {
        const resumed = await session(args.task_id).catch(() => null);
        if (resumed?.parentID !== sessionID) {
          throw new Error("Leastwise: `task_id` must name a task that you started.");
        }
      }
      const answer = await tell("before", sessionID, { tool, call: callID, args });
      Object.assign(args, answer.args);
    },

    async "tool.execute.after"({ tool, sessionID, callID }, out) {
      const texts = out.content?.filter((part) => part.type === "text");
      const result = texts?.map((part) => part.text).join("\n") ?? out.output;
      if (tool === "task") await report(out.metadata.sessionId, result);
      const { output } = await tell("after", sessionID, { tool, call: callID, result });
      if (output === undefined) return;
      if (!texts) return void (out.output = output);
      const rest = out.content.filter((part) => part.type !== "text");
      out.content = [{ type: "text", text: output }, ...rest];
    },

    // A tool that fails has no hook. Nobody waits for this, so it can block nothing.
    async event({ event }) {
      const part = event.properties?.part;
      if (part?.type !== "tool" || part.state.status !== "error") return;
      const details = { tool: part.tool, call: part.callID, result: part.state.error };
      await tell("failed", part.sessionID, details).catch(() => {});
    },
  };
};
