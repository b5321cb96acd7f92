// The entry of both actions, at their step and at the job's end. Only an action in JavaScript can ask
// for the second, so this hands each to the script beside it.
const { spawn } = require("node:child_process");
const path = require("node:path");
const fs = require("node:fs");

const isPost = process.env.STATE_began === "true";
if (!isPost) fs.appendFileSync(process.env.GITHUB_STATE, "began=true\n");

const inputs = Object.entries(process.env)
  .filter(([name]) => name.startsWith("INPUT_"))
  .map(([name, value]) => [name.slice("INPUT_".length).toLowerCase(), value]);
const env = {
  ...process.env,
  INPUTS: JSON.stringify(Object.fromEntries(inputs)),
  ACTION_REPOSITORY: process.env.GITHUB_ACTION_REPOSITORY ?? "",
  ACTION_REF: process.env.GITHUB_ACTION_REF ?? "",
  GH_TOKEN: process.env.INPUT_TOKEN ?? "",
};
const script = spawn("bash", [path.join(__dirname, "action"), ...(isPost ? ["post"] : [])], {
  env,
  stdio: "inherit",
  detached: true,
});
// A job that is cancelled signals only this process, and kindrs has to give up its lock.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.kill(-script.pid, signal));
script.on("exit", (code) => process.exit(code ?? 1));
