// An MCP server of the TypeScript SDK 1.x that wants OAuth tokens. They come from the SDK's own router, which
// approves every request at once, or with `--client` from oidc-provider, for that client's credentials.
const { generateKeyPairSync } = require("node:crypto");
const { pathToFileURL } = require("node:url");
const { parseArgs } = require("node:util");

const modules = ["mcp", "express", "streamableHttp", "auth/router", "auth/errors", "auth/middleware/bearerAuth"];
const load = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const sdk = Object.assign({}, ...modules.map((name) => load(`server/${name}`)));

const text = { type: "string" };
const { client, port } = parseArgs({ options: { client: text, port: text } }).values;
const origin = `http://127.0.0.1:${port}`;
const resource = new URL("/mcp", origin);
const app = sdk.createMcpExpressApp();

/** @returns {object} What verifies its tokens. */
function mountRouter() {
  const { DemoInMemoryAuthProvider } = load("examples/server/demoInMemoryOAuthProvider");
  const provider = new DemoInMemoryAuthProvider((asked) => asked?.href === resource.href);
  const urls = { issuerUrl: new URL(origin), resourceServerUrl: resource };
  app.use(sdk.mcpAuthRouter({ provider, scopesSupported: ["books"], ...urls }));
  return provider;
}

/** @returns {Promise<object>} What verifies its tokens. */
async function mountOidcProvider() {
  const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")).href);
  const issuer = `${origin}/oidc`;
  const provider = new Provider(issuer, {
    clients: [{ ...JSON.parse(client), grant_types: ["client_credentials"], response_types: [], redirect_uris: [] }],
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: { getResourceServerInfo: () => ({ scope: "books" }) },
    },
    ttl: { ClientCredentials: 2 },
  });
  app.use("/oidc", provider.callback());
  app.get("/.well-known/oauth-protected-resource/mcp", (_, response) =>
    response.json({ resource, authorization_servers: [issuer] }),
  );
  return {
    async verifyAccessToken(token) {
      const found = await provider.ClientCredentials.find(token);
      if (found?.aud !== resource.href) throw new sdk.InvalidTokenError("No such token for this server");
      return { token, clientId: found.clientId, scopes: [...found.scopes], expiresAt: found.exp };
    },
  };
}

/** @type {import("express").RequestHandler} */
async function serve(request, response) {
  const server = new sdk.McpServer({ name: "guarded", version: "1" });
  server.registerTool("whoami", {}, ({ authInfo }) => ({ content: [{ type: "text", text: authInfo.clientId }] }));
  const transport = new sdk.StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
}

(async () => {
  const verifier = client ? await mountOidcProvider() : mountRouter();
  const resourceMetadataUrl = sdk.getOAuthProtectedResourceMetadataUrl(resource);
  app.all("/mcp", sdk.requireBearerAuth({ verifier, requiredScopes: ["books"], resourceMetadataUrl }), serve);
  app.listen(Number(port), "127.0.0.1");
})();
