// Gives each test a proxy and sites of its own, and fails it if a page violates its content security policy.
import assert from "node:assert/strict";
import { after, afterEach, before, beforeEach } from "node:test";
import { Agent } from "./agent.mjs";
import { newPage, startBrowser } from "./browser.mjs";
import { startClient } from "./client.mjs";
import { startProvider } from "./provider.mjs";
import { operatorEntry, startProxy, tokenOf } from "./proxy.mjs";
import { siteEntry, startSites } from "./sites.mjs";

const ACCOUNTS = `
  [callers.assistant]
  tokens = ["${tokenOf("assistant")}"]
  sites = ["*"]
  ${operatorEntry("admin", "admin")}
  ${operatorEntry("oncall", "approver")}
  ${operatorEntry("auditor", "viewer")}
  ${operatorEntry("acme-owner", "admin", "acme")}
`;

const PEOPLE = `
  [callers.staff]
  people = ["*@agency.example"]
  sites = ["*"]

  [operators.leads]
  people = ["lead@agency.example", "unverified-lead@agency.example"]
  role = "admin"
  sites = ["*"]
`;

/**
 * Call once at the top of a file. The members are filled in before each test.
 * @param {{ login?: boolean }} options With `login`, people sign in through an OpenID provider.
 * @returns {{
 *   sites: Awaited<ReturnType<typeof startSites>>,
 *   proxy: Awaited<ReturnType<typeof startProxy>>,
 *   violations: string[],
 *   page: () => Promise<import("playwright-core").Page>,
 *   agent: (site: string, token?: string) => Agent,
 *   client: (site: string, name: string) => ReturnType<typeof startClient>,
 * }}
 */
export function useStage({ login = false } = {}) {
  let browser;
  const started = [];
  const keep = (server) => (started.push(server), server);
  const endpoint = (site) => `${stage.proxy.url}/sites/${site}/mcp`;
  const stage = {
    violations: [],
    page: () => newPage(browser, stage.proxy.url, stage.violations),
    agent: (site, token = tokenOf("assistant")) => new Agent(endpoint(site), token),
    client: (site, name) => startClient(stage.proxy.url, endpoint(site), name).then(keep),
  };

  before(async () => (browser = await startBrowser()));
  after(() => browser.close());
  beforeEach(async () => {
    stage.sites = keep(await startSites());
    stage.proxy = await startProxy(async (url) =>
      [
        siteEntry(stage.sites, "acme", "Acme Ltd"),
        siteEntry(stage.sites, "northwind", "Northwind Traders"),
        ACCOUNTS,
        login ? keep(await startProvider(`${url}/oauth/callback`)).entry + PEOPLE : "",
      ].join(""),
    ).then(keep);
  });
  afterEach(async () => {
    await Promise.all(browser.contexts().map((context) => context.close()));
    for (const server of started.splice(0).reverse()) await server.stop();
    assert.deepEqual(stage.violations.splice(0), []);
  });
  return stage;
}
