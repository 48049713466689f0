// The real binary, serving from a folder of its own.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { eventually, freePorts } from "./loopback.mjs";
import { POLICY } from "./sites.mjs";

/** @type {(name: string) => string} */
export const tokenOf = (name) => `${name}-token-for-the-browser-tests-only`;

/**
 * @param {string} name
 * @param {"viewer" | "approver" | "admin"} role
 * @param {string} sites
 * @returns {string} The operator's entry in the configuration.
 */
export function operatorEntry(name, role, sites = "*") {
  return `
    [operators.${name}]
    tokens = ["${tokenOf(name)}"]
    role = "${role}"
    sites = ["${sites}"]
  `;
}

/**
 * @param {(url: string) => string | Promise<string>} configure Gives the configuration for a proxy at this URL.
 * @returns {Promise<{ url: string, audit: () => Promise<object[]>, stop: () => Promise<void> }>}
 */
export async function startProxy(configure) {
  const cwd = await mkdtemp(join(tmpdir(), "sitewarden-browser-"));
  const [port, adminPort] = await freePorts(2);
  const url = `http://127.0.0.1:${port}`;
  const addresses = `listen = "127.0.0.1:${port}"\nadmin_listen = "127.0.0.1:${adminPort}"\n`;
  await mkdir(join(cwd, "policies"));
  await writeFile(join(cwd, "policies/site.toml"), POLICY);
  await writeFile(join(cwd, "sitewarden.toml"), addresses + (await configure(url)), { mode: 0o600 });

  const command = ["--config", "sitewarden.toml"];
  const child = spawn(process.env.SITEWARDEN, ["serve", ...command], { cwd, stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  let log = "";
  child.stderr.on("data", (text) => (log += text));

  const stop = async () => {
    child.kill();
    await exited;
    await rm(cwd, { recursive: true });
  };
  const audit = async () => {
    const args = ["audit", "export", "--format", "json", ...command];
    return JSON.parse((await promisify(execFile)(process.env.SITEWARDEN, args, { cwd })).stdout);
  };
  await eventually(async () => assert.ok((await fetch(`http://127.0.0.1:${adminPort}/readyz`)).ok)).catch(async () => {
    await stop();
    assert.fail(`The proxy did not start:\n${log}`);
  });
  return { url, audit, stop };
}
