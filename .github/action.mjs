// @ts-check
// The entry of both actions, at their step and at the job's end. Only an action in JavaScript can ask
// for the second, so this hands each to the script beside it.
import { spawn } from "node:child_process";
import fs from "node:fs";
import process from "node:process";
import { fileURLToPath } from "node:url";

const stateFile = process.env.GITHUB_STATE;
if (!stateFile) throw new Error("GITHUB_STATE is not set; this runs only as a GitHub action");
const isPost = process.env.STATE_began === "true";
if (!isPost) fs.appendFileSync(stateFile, "began=true\n");

const inputs = Object.entries(process.env)
  .filter(([name]) => name.startsWith("INPUT_"))
  .map(([name, value]) => [name.slice("INPUT_".length).toLowerCase(), value]);
/** @type {Record<string, string | undefined>} */
const env = {
  ...process.env,
  INPUTS: JSON.stringify(Object.fromEntries(inputs)),
  ACTION_REPOSITORY: process.env.GITHUB_ACTION_REPOSITORY ?? "",
  ACTION_REF: process.env.GITHUB_ACTION_REF ?? "",
  GH_TOKEN: process.env.INPUT_TOKEN ?? "",
};
const path = fileURLToPath(new URL("action", import.meta.url));
const script = spawn("bash", [path, ...(isPost ? ["post"] : [])], { env, stdio: "inherit", detached: true });
// A job that is cancelled signals only this process, and kindrs has to give up its lock.
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.on(signal, () => script.pid && process.kill(-script.pid, signal));
}
script.on("exit", (code) => process.exit(code ?? 1));
