// Drives the TypeScript SDK's client, of the major version that is given as the argument.
// CommonJS, because only `require` finds the cached packages through NODE_PATH.
const readline = require("node:readline");

const isV1 = process.argv[2] === "1";
const v1 = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const sdk = isV1
  ? Object.assign({}, ...["client/index", "client/streamableHttp", "client/sse", "client/auth", "types"].map(v1))
  : require("@modelcontextprotocol/client");

const lines = readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const receive = async () => JSON.parse((await lines.next()).value);

/** @type {(kind: string, value: unknown) => void} */
const send = (kind, value) => console.log(JSON.stringify([kind, value ?? null]));

/** @type {(kind: string, value: unknown) => Promise<any>} */
function ask(kind, value) {
  send(kind, value);
  return receive();
}

let client;
let saved = {};

/**
 * An OAuth client that keeps all in `saved`, and leaves the browser's part to the test.
 * @param {string} redirectUrl
 */
function authProvider(redirectUrl) {
  return {
    redirectUrl,
    clientMetadata: {
      client_name: "TypeScript SDK",
      redirect_uris: [redirectUrl],
      grant_types: ["authorization_code", "refresh_token"],
      token_endpoint_auth_method: "none",
    },
    clientInformation: () => saved.registration,
    saveClientInformation: (registration) => Object.assign(saved, { registration }),
    tokens: () => saved.tokens,
    saveTokens: (tokens) => Object.assign(saved, { tokens }),
    codeVerifier: () => saved.verifier,
    saveCodeVerifier: (verifier) => Object.assign(saved, { verifier }),
    discoveryState: () => saved.discovery,
    saveDiscoveryState: (discovery) => Object.assign(saved, { discovery }),
    redirectToAuthorization: async (url) => (saved.callback = new URL(await ask("authorize", url))),
  };
}

/**
 * @param {{url: string, stateless: boolean, token?: string, redirect_uri?: string}} target
 * @returns {Promise<string>} The revision that was agreed on.
 */
async function connect({ url, stateless, token, redirect_uri }) {
  await client?.close();
  saved = {};
  const Transport = url.endsWith("/sse") ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
  const credentials = token
    ? { requestInit: { headers: { Authorization: `Bearer ${token}` } } }
    : { authProvider: authProvider(redirect_uri) };
  let transport;

  async function open() {
    client = new sdk.Client(
      { name: "interop", version: "1" },
      { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: stateless ? "auto" : "legacy" } },
    );
    const elicitation = isV1 ? sdk.ElicitRequestSchema : "elicitation/create";
    client.setRequestHandler(elicitation, ({ params }) => ask("elicit", params));
    transport = new Transport(new URL(url), credentials);
    await client.connect(transport);
  }

  // The SDK gives up once it has sent the user to sign in, and is then told the outcome.
  await open().catch(async (error) => {
    const answer = saved.callback?.searchParams;
    if (!answer) throw error;
    await transport.finishAuth(isV1 ? answer.get("code") : answer);
    await open();
  });
  return isV1 ? (transport.protocolVersion ?? transport._protocolVersion) : client.getNegotiatedProtocolVersion();
}

const callTool = (params, options) =>
  isV1 ? client.callTool(params, undefined, options) : client.callTool(params, options);

/** @type {Record<string, (params: any) => unknown>} */
const commands = {
  connect,
  "tools/list": () => client.listTools(),
  "tools/call": (params) => callTool(params),
  "resources/list": () => client.listResources(),
  "resources/read": (params) => client.readResource(params),
  "prompts/list": () => client.listPrompts(),
  "prompts/get": (params) => client.getPrompt(params),
  watch: (params) => callTool(params, { onprogress: (step) => send("progress", [step.progress, step.total]) }),
  tokens: () => saved.tokens,
  // This SDK refreshes when it gets a 401.
  expire: () => void (saved.tokens = { ...saved.tokens, access_token: "expired" }),
};

(async () => {
  for await (const line of lines) {
    const [command, params] = JSON.parse(line);
    try {
      send("result", await commands[command](params));
    } catch (error) {
      send("error", String(error));
    }
  }
  process.exit();
})();
