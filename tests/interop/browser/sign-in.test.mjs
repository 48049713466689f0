import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { press, shown } from "./support/browser.mjs";
import { eventually } from "./support/loopback.mjs";
import { useStage } from "./support/stage.mjs";

describe("signing in through an OpenID provider", () => {
  const stage = useStage({ login: true });

  async function throughProvider(url, start, address) {
    const page = await stage.page();
    await page.goto(url);
    await press(page, start);
    await page.getByLabel("Address").fill(address);
    await press(page, "Continue");
    return page;
  }
  const connect = (client, address) => throughProvider(client.consentUrl, "Sign in and connect", address);
  const openConsole = (path, address) => throughProvider(path, "Sign in", address);

  test("a person connects a client, and the audit log names them", async () => {
    const client = await stage.client("acme", "Desk assistant");
    await connect(client, "editor@agency.example");
    assert.deepEqual(
      client.answers.map(({ state, iss }) => ({ state, iss })),
      [{ state: client.state, iss: stage.proxy.url }],
    );

    const { access_token } = await (await client.redeem()).json();
    assert.equal((await stage.agent("acme", access_token).call("list_contacts", { text: "all" })).text, "Done: all");
    assert.equal((await stage.agent("northwind", access_token).post("tools/list")).status, 401);
    const isCall = (record) => record.event === "call";
    const { caller, subject } = await eventually(async () => (await stage.proxy.audit()).find(isCall) ?? assert.fail());
    assert.deepEqual({ caller, subject }, { caller: "staff", subject: "editor@agency.example" });
  });

  test("the consent page says who asks for what, and can be cancelled", async () => {
    const [page, client] = [await stage.page(), await stage.client("acme", "Desk assistant")];
    await page.goto(client.consentUrl);
    assert.match(await shown(page), /Desk assistant.*127\.0\.0\.1.*acme/s);
    await press(page, "Cancel");
    assert.deepEqual(client.answers, [{ error: "access_denied", state: client.state, iss: stage.proxy.url }]);
  });

  for (const [who, address, reason] of [
    ["an unverified address", "unverified@agency.example", /did not confirm an email address/],
    ["a person who is not listed", "editor@elsewhere.example", /editor@elsewhere\.example/],
  ]) {
    test(`${who} cannot connect a client`, async () => {
      const client = await stage.client("acme", "Desk assistant");
      const text = await shown(await connect(client, address));
      assert.match(text, /You have no access/);
      assert.match(text, reason);
      assert.deepEqual(client.answers, []);
    });
  }

  test("an operator signs in to the console, and arrives at the page that they asked for", async () => {
    const page = await openConsole("/console/freezes", "lead@agency.example");
    assert.equal(page.url(), `${stage.proxy.url}/console/freezes`);
    assert.match(await page.getByRole("banner").innerText(), /lead@agency\.example/);
  });

  test("neither a caller nor an unverified address gets into the console", async () => {
    for (const address of ["editor@agency.example", "unverified-lead@agency.example"]) {
      const page = await openConsole("/console", address);
      assert.match(await shown(page), /You have no access/);
      await page.goto("/console");
      assert.match(await shown(page), /Sign in to the console/);
    }
  });

  test("revoking a grant in the console ends its access", async () => {
    const client = await stage.client("acme", "Desk assistant");
    await connect(client, "editor@agency.example");
    const first = await (await client.redeem()).json();
    const tokens = await (await client.refresh(first.refresh_token)).json();
    const agent = stage.agent("acme", tokens.access_token);
    assert.equal((await agent.post("tools/list")).status, 200);

    const page = await openConsole("/console/grants", "lead@agency.example");
    assert.match(await shown(page), /Desk assistant.*editor@agency\.example/s);
    await press(page, "Revoke");
    await eventually(async () => assert.equal((await agent.post("tools/list")).status, 401));
    assert.equal((await (await client.refresh(tokens.refresh_token)).json()).error, "invalid_grant");
  });
});
